package admin

import (
	"sync"

	"github.com/muster/muster/internal/netaddr"
)

// Answer is what one replica said, or why it did not.
type Answer[T any] struct {
	Address netaddr.Address
	Value   T
	Err     error
}

// OnEach asks all replicas at once, and returns their answers in the order of the addresses.
func OnEach[T any](addresses []netaddr.Address, tokenFile string, ask func(*Client) (T, error)) []Answer[T] {
	answers := make([]Answer[T], len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			value, err := ask(NewClient(address, tokenFile))
			answers[i] = Answer[T]{address, value, err}
		})
	}
	asking.Wait()
	return answers
}
