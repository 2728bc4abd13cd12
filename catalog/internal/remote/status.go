package remote

import (
	"errors"
	"fmt"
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
