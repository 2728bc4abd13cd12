package auth

import "fmt"

// Reason is the class of a refusal, and a metric's label.
type Reason string

// The reasons.
const (
	Missing      Reason = "no_credential"
	Invalid      Reason = "invalid"
	Expired      Reason = "expired"
	Forbidden    Reason = "forbidden"
	Unverifiable Reason = "unverifiable"
	OverLimit    Reason = "limit"
	Handshake    Reason = "handshake"
)

// Reasons lists them all.
var Reasons = []Reason{Missing, Invalid, Expired, Forbidden, Unverifiable, OverLimit, Handshake}

// Refusal is why a client is not served. Neither of its texts holds a secret.
type Refusal struct {
	Reason Reason
	// Message is all that the client may learn, and says nothing of the catalog.
	Message string
	// Detail is for the operator, and may be empty.
	Detail string
}

func (r *Refusal) Error() string {
	if r.Detail == "" {
		return r.Message
	}
	return r.Message + ": " + r.Detail
}

// LimitExceeded returns a refusal for a client that is over a limit.
func LimitExceeded(format string, args ...any) error {
	return &Refusal{Reason: OverLimit, Message: fmt.Sprintf(format, args...)}
}

func invalid(message string) error { return &Refusal{Reason: Invalid, Message: message} }

func expired() error { return &Refusal{Reason: Expired, Message: "the credential has expired"} }

func forbidden(format string, args ...any) error {
	return &Refusal{Forbidden, "the credential is not for this proxy", fmt.Sprintf(format, args...)}
}

func unverifiable(cause error) error {
	return &Refusal{Unverifiable, "credentials cannot be checked just now", cause.Error()}
}
