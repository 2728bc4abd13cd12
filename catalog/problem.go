package catalog

import (
	"time"

	"github.com/muster/muster/internal/text/choice"
)

// Problem is a mistake that was contained: what it is about, what is wrong, and what to do.
// Subject, Cause and Fix are for people, and their wording may change. Programs go by Kind, About and Until.
type Problem struct {
	Subject string `json:"subject"`
	// Source may be left empty by a source: it is filled in with the source's name.
	Source string `json:"source"`
	Cause  string `json:"cause"`
	Fix    string `json:"fix"`
	// Severity is [SeverityError] unless it is set.
	Severity Severity `json:"severity"`
	// Kind is set for the problems that a program may need to tell from the rest.
	Kind ProblemKind `json:"kind,omitempty"`
	// About is what Subject names, which ties the problem to a service on the web page and in explanations.
	// A source may leave it empty: a problem in [Service.Problems] is then about that service.
	About Subject `json:"-"`
	// Until is the deadline that Fix gives, if it gives one.
	Until time.Time `json:"until,omitzero"`
}

// ProblemKind is a class of problems. Later releases may add more.
type ProblemKind string

// The kinds of problem.
const (
	// ProblemUndefinedName is an upstream, backend or middleware that is used, and that nothing defines.
	ProblemUndefinedName ProblemKind = "undefined_name"
	// ProblemNoEntry is a registered gateway for which Consul has no configuration entry.
	ProblemNoEntry ProblemKind = "no_entry"
	// ProblemSourceUnread is a source that fails, or has not answered yet.
	ProblemSourceUnread ProblemKind = "source_unread"
	// ProblemRemovalsHeld is a mass removal that the brake holds back.
	ProblemRemovalsHeld ProblemKind = "removals_held"
	// ProblemInstancesUnseen is a source that has lost sight of most of its instances.
	ProblemInstancesUnseen ProblemKind = "instances_unseen"
	// ProblemCertificateNotIssued is a mesh certificate that its authority does not sign.
	ProblemCertificateNotIssued ProblemKind = "certificate_not_issued"
	// ProblemNothingServing is a service none of whose instances gets traffic, though nobody has taken them out.
	ProblemNothingServing ProblemKind = "nothing_serving"
	// ProblemInstanceFailing is an instance whose requests or connections keep failing.
	ProblemInstanceFailing ProblemKind = "instance_failing"
	// ProblemCheckFailing is an instance that fails the check which proxies make.
	ProblemCheckFailing ProblemKind = "check_failing"
	// ProblemInstanceEjected is an instance that proxies have set aside after failures.
	ProblemInstanceEjected ProblemKind = "instance_ejected"
	// ProblemSidecarAbsent is a sidecar that is registered and not connected.
	ProblemSidecarAbsent ProblemKind = "sidecar_absent"
)

// Subject is the thing that a problem is about.
type Subject struct {
	Kind SubjectKind
	// Name is as people write it: for a service, [ServiceName.String].
	Name string
	// Part narrows it down, as in "instance web-1 on node-3". Origin is where it was registered. Both may be empty.
	Part, Origin string
}

// SubjectKind is the noun that comes before the name of a subject.
type SubjectKind string

// The kinds of subject that Muster looks problems up by. A source may use others.
const (
	SubjectService        SubjectKind = "service"
	SubjectGateway        SubjectKind = "gateway"
	SubjectIngressGateway SubjectKind = "ingress-gateway"
	SubjectSource         SubjectKind = "source"
	// SubjectIntention is one intention, and SubjectIntentions, which has no name, is all of them.
	SubjectIntention  SubjectKind = "intention"
	SubjectIntentions SubjectKind = "intentions"
)

// String is the text for [Problem.Subject]: "KIND NAME, PART (ORIGIN)", without what is empty.
func (s Subject) String() string {
	text := string(s.Kind)
	if s.Name != "" {
		text += " " + s.Name
	}
	if s.Part != "" {
		text += ", " + s.Part
	}
	if s.Origin != "" {
		text += " (" + s.Origin + ")"
	}
	return text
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
