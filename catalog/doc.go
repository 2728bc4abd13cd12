// Package catalog is the model that every source of services is mapped into, and the contract
// that a [Source] keeps.
//
// The model records what was registered and decides nothing. Which address is dialled, who gets
// traffic and what a tag means are settled in package watch, alike for all sources.
package catalog
