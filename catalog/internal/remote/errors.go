package remote

import (
	"errors"
	"fmt"
	"net"
	"net/url"
)

// StatusError is a catalog's answer with a status other than 200.
type StatusError struct {
	Address string
	Code    int
	// Body is the catalog's own text, and Hint what Muster adds to it.
	Body, Hint string
	// Meaning is the sentinel error that the source has recognised in the answer, if any.
	Meaning error
}

func (e StatusError) Error() string {
	return fmt.Sprintf("%s answered %d: %.200s%s", e.Address, e.Code, e.Body, e.Hint)
}

func (e StatusError) Unwrap() error { return e.Meaning }

// StatusOf returns the code of the [StatusError] in err, or 0 if there is none.
func StatusOf(err error) int {
	status, _ := errors.AsType[StatusError](err)
	return status.Code
}

// Unreachable returns the error for a request that got no answer. It drops the URL and the local port,
// so that one outage reads as one problem.
func Unreachable(address string, err error) error {
	if cause, ok := errors.AsType[abandoned](err); ok {
		return cause.error
	}
	if socket, ok := errors.AsType[*net.OpError](err); ok {
		err = socket.Err
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return fmt.Errorf("cannot read %s: %w", address, err)
}

// IndexFell describes the sign of a rebuilt server or a restored snapshot, for [catalog.Update]'s Suspect.
const IndexFell = "its index has fallen"

// SuspectError is how a key-value store says that the keys missing from its next report may not be
// gone. Its text is a clause for [catalog.Update]'s Suspect.
type SuspectError string

func (e SuspectError) Error() string { return string(e) }
