package catalog

import "github.com/muster/muster/internal/text/choice"

// Problem is a mistake that was contained: what it is about, what is wrong, and what to do.
type Problem struct {
	Subject string `json:"subject"`
	// Source may be left empty by a source: it is filled in with the source's name.
	Source string `json:"source"`
	Cause  string `json:"cause"`
	Fix    string `json:"fix"`
	// Severity is [SeverityError] unless it is set.
	Severity Severity `json:"severity"`
}

// Severity says how much a problem matters.
type Severity uint8

// The severities.
const (
	// SeverityError means that traffic is refused, lost or sent elsewhere than was asked.
	SeverityError Severity = iota
	// SeverityWarning means that traffic is served, though not in every detail as was asked.
	SeverityWarning
)

// String is "error" or "warning".
func (s Severity) String() string {
	if s == SeverityWarning {
		return "warning"
	}
	return "error"
}

// MarshalText writes the severity's name.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a severity's name in any case.
func (s *Severity) UnmarshalText(text []byte) error {
	var name string
	if err := choice.Parse(&name, text, "a severity", SeverityError.String(), SeverityWarning.String()); err != nil {
		return err
	}
	*s = SeverityError
	if name == SeverityWarning.String() {
		*s = SeverityWarning
	}
	return nil
}
