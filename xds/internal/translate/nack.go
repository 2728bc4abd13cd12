package translate

import (
	"fmt"
	"strings"
)

// Blames reports whether Envoy's NACK, which lists "NAME: CAUSE", names a cluster or a listener.
func Blames(nack, name string) bool {
	return strings.Contains(nack, " "+name+": ") || strings.Contains(nack, "\n"+name+": ")
}

// QuoteNACK bounds and escapes the message of a NACK, which may be anything.
func QuoteNACK(nack string) string { return fmt.Sprintf("%.500q", nack) }
