// Package embedding tests the options of a program that embeds Muster, through real Envoys. Of the product
// it imports only the public packages, as such a program must.
package embedding
