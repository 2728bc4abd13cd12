// Package nack reads the text with which a proxy rejects a response.
//
// xDS gives a rejection no structure, so this is the one place that depends on Envoy's wording. That is the
// wording of Envoy 1.37 to 1.40, to which the end-to-end tests of rejections and of occupied ports hold it.
package nack

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	bindFailure  = "cannot bind"
	addressInUse = "Address already in use"
)

// Message is a proxy's reason for a rejection, and is empty for none. It may hold anything, including users' tags.
type Message string

// New returns the message of a NACK, which is never empty.
func New(text string) Message { return Message(cmp.Or(strings.TrimSpace(text), "no reason given")) }

// Quote returns the start of the message, escaped for showing.
func (m Message) Quote() string { return fmt.Sprintf("%.500q", string(m)) }

// Blames reports whether the message, which lists "NAME: CAUSE", names a cluster or a listener.
func (m Message) Blames(name string) bool {
	return strings.Contains(string(m), " "+name+": ") || strings.Contains(string(m), "\n"+name+": ")
}

// Cites reports whether the message has some of a text in single quotes, as Envoy cites values.
func (m Message) Cites(text string) bool {
	const shortest = 4
	for i, piece := range strings.Split(string(m), "'") {
		if i%2 == 1 && len(piece) >= shortest && strings.Contains(text, piece) {
			return true
		}
	}
	return false
}

// IsDuplicateDomain reports whether a route table is rejected for having a domain twice. The message has to start so,
// since later on it may quote a tag.
func (m Message) IsDuplicateDomain(domain string) bool {
	return strings.HasPrefix(string(m), "Only unique values for domains are permitted. Duplicate entry of domain "+domain+" ")
}

// FailedToBind reports whether some listener could not bind its address.
func (m Message) FailedToBind() bool { return strings.Contains(string(m), bindFailure) }

// WithoutBindFailures returns the message without the listeners that could not bind, of which it has one on each line.
func (m Message) WithoutBindFailures() Message {
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(string(m))), func(line string) bool { return Message(line).FailedToBind() })
	return Message(strings.TrimSpace(strings.Join(lines, "")))
}

// AddressesInUse returns the part of the message that blames the listeners whose address another process has.
func (m Message) AddressesInUse() Message {
	var inUse strings.Builder
	for line := range strings.Lines(string(m)) {
		if strings.Contains(line, bindFailure) && strings.Contains(line, addressInUse) {
			inUse.WriteString(" " + line)
		}
	}
	return Message(inUse.String())
}
