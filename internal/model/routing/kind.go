package routing

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/muster/muster/internal/lists"
)

// Stage is a place in a gateway's chain of HTTP filters.
type Stage uint8

// The stages, in the order of the chain. Envoy, muster explain and the steps of a route's keys all take their order from here.
const (
	AddressStage Stage = iota + 1
	RedirectStage
	RateLimitStage
	// CORSStage precedes authentication, so that a preflight needs no credentials.
	CORSStage
	// AuthStage is for credentials, and ForwardAuthStage for forward auth and the passwords that are asked for after it.
	AuthStage
	ForwardAuthStage
	// LateRateLimitStage is for limits that count only what authentication has admitted.
	LateRateLimitStage
	BodyStage
	// ResponseStage is for the steps that let a request pass, and act on its response.
	ResponseStage
	// RouterStage is where the route answers a request, or rewrites and forwards it.
	RouterStage
)

// Role is what a kind of step is for, and so what it costs to be without it.
type Role uint8

// The roles, from the least to the most that is at stake.
const (
	// Tune steps leave the meaning of a request alone. A bad tag for one is ignored.
	Tune Role = iota + 1
	// Edit steps change what a service is sent, or what it answers. A bad tag for one leaves its route unserved.
	Edit
	// Limit steps turn some requests away, whoever sends them. A bad tag for one makes its route refuse all traffic.
	Limit
	// Guard steps are access rules: they decide who gets through. A bad tag for one makes its route
	// refuse all traffic, and no vote, canary or quarantine may serve the route without it.
	Guard
)

// Kind is all that Muster knows of one type of step, but for its key and its Envoy messages. Package filters
// registers the kinds that an HTTP filter carries out, and actions.go the others.
type Kind[S Step] struct {
	// Name stands for the step in messages, as in "it has basic auth twice".
	Name  string
	Stage Stage
	// StageOf is only for a kind whose steps differ in their stage.
	StageOf func(S) Stage
	Role    Role
	// Once makes a route that has two such steps refuse its traffic.
	Once bool
	// Reads names a request header that the step judges as the client sent it.
	Reads string
	// Calls is for a step that makes Envoy call a pool besides the route's own. A zero Call is none.
	Calls func(S) Call
	// AdmitsAll reports whether a guard admits every request that earlier ones of its kind admitted. If it
	// does not, gateways close the streams that are open. Without it, only an equal step is taken to.
	AdmitsAll func(step S, earlier []S) bool
	// Regexes lists the regular expressions that Envoy compiles for a step, which count against its service's budget.
	Regexes func(S) []string
	// SetsHeaders gives the request headers that the route sets on the step's behalf, by their names in lower
	// case. The values are in Envoy's format language, and an empty one removes its header.
	SetsHeaders func(S) map[string]string

	// Describe says what the step does, for muster explain. It must give away no secret, such as a
	// header's value or a user's name.
	Describe func(S) string
	// Predict says what Envoy does with a request, for a step that may answer it.
	Predict func(S, Request) Prediction
}

// Call is a pool that a step calls, and the host that it asks for there, if that is not the request's.
type Call struct {
	To   Destination
	Host string
	// Copies is for a mirror.
	Copies Copies
}

// kinds is written only while packages are initialised.
var kinds = map[reflect.Type]*Kind[Step]{}

// Register makes a type of step known. It is for init functions, and panics if the kind is incomplete.
func Register[S Step](k Kind[S]) {
	t := reflect.TypeFor[S]()
	if kinds[t] != nil || k.Name == "" || k.Stage == 0 || k.Role == 0 {
		panic(fmt.Sprintf("routing: %s must be registered once, with a name, a stage and a role", t))
	}
	kind := &Kind[Step]{
		Name: k.Name, Stage: k.Stage, StageOf: forAnyStep(k.StageOf), Role: k.Role, Once: k.Once,
		Reads: k.Reads, Calls: forAnyStep(k.Calls), Describe: forAnyStep(k.Describe),
		Regexes: forAnyStep(k.Regexes), SetsHeaders: forAnyStep(k.SetsHeaders),
	}
	if k.AdmitsAll != nil {
		kind.AdmitsAll = func(step Step, earlier []Step) bool { return k.AdmitsAll(step.(S), StepsOf[S](earlier)) }
	}
	if k.Predict != nil {
		kind.Predict = func(step Step, request Request) Prediction { return k.Predict(step.(S), request) }
	}
	kinds[t] = kind
}

// forAnyStep adapts a function of one type of step to [Step]. It keeps nil as nil.
func forAnyStep[S Step, R any](f func(S) R) func(Step) R {
	if f == nil {
		return nil
	}
	return func(step Step) R { return f(step.(S)) }
}

// unregistered is the kind of a step that has no entry. It may be an access rule.
var unregistered = &Kind[Step]{Name: "an unknown step", Stage: AddressStage, Role: Guard}

// KindOf returns the kind of a step, whose functions take only steps of that type. A type that is not
// registered counts as a guard, and fails [CheckRegistered].
func KindOf(step Step) *Kind[Step] { return cmp.Or(kinds[reflect.TypeOf(step)], unregistered) }

// CheckRegistered fails for a step that has no kind, and that Envoy would thus skip.
func CheckRegistered(step Step) error {
	if KindOf(step) == unregistered {
		return fmt.Errorf("this program has no filter for %T (package xds links all that there are)", step)
	}
	return nil
}

// StageOf returns the stage at which Envoy takes a step.
func StageOf(step Step) Stage {
	kind := KindOf(step)
	if kind.StageOf != nil {
		return kind.StageOf(step)
	}
	return kind.Stage
}

// InEffectOrder returns steps in the order in which they take effect: the filters by their stages
// and then their names, forward auth's and the router's steps as they are listed, and last those for the response.
func InEffectOrder(steps []Step) []Step {
	place := func(step Step) (Stage, string) {
		switch stage := StageOf(step); stage {
		case ForwardAuthStage, RouterStage:
			return stage, ""
		case ResponseStage:
			return RouterStage + 1, ""
		default:
			return stage, KindOf(step).Name
		}
	}
	return slices.SortedStableFunc(slices.Values(steps), func(a, b Step) int {
		aStage, aName := place(a)
		bStage, bName := place(b)
		return cmp.Or(cmp.Compare(aStage, bStage), cmp.Compare(aName, bName))
	})
}

// Guards reports whether steps have an access rule. A middleware that find does not know may be one, and with a nil find it knows none.
func Guards(steps []Step, find func(Name) ([]Step, bool)) bool {
	flat, err := Flatten(steps, find)
	return err != nil || HasRole(flat, Guard)
}

// Narrows reports whether the access rules among some steps may refuse a request that earlier steps
// admitted. Neither list may have a [Use].
func Narrows(earlier, steps []Step) bool {
	return len(StepsOf[Refuse](earlier)) == 0 && slices.ContainsFunc(steps, func(step Step) bool { return !admitsAll(step, earlier) })
}

// admitsAll reports whether a step admits whatever the earlier steps admit.
func admitsAll(step Step, earlier []Step) bool {
	switch kind := KindOf(step); {
	case kind.Role != Guard:
		return true
	case kind.AdmitsAll != nil:
		return kind.AdmitsAll(step, earlier)
	}
	return slices.ContainsFunc(earlier, func(other Step) bool { return reflect.DeepEqual(other, step) })
}

// HasRole reports whether any of some flattened steps has a role.
func HasRole(steps []Step, role Role) bool {
	return slices.ContainsFunc(steps, func(step Step) bool { return KindOf(step).Role == role })
}

// SuitsTCP reports whether a TCP route can take a step. It has no HTTP filters, so a new kind never does.
func SuitsTCP(step Step) bool {
	switch step.(type) {
	case AllowIPs, LimitConcurrency, Refuse, Use, UseTLSOptions:
		return true
	}
	return false
}

// CheckTogether finds what is wrong with a route's flattened steps, though each is valid by itself.
func CheckTogether(steps []Step, isTCP bool) error {
	for i, step := range steps {
		kind := KindOf(step)
		switch {
		case kind == unregistered:
			return CheckRegistered(step)
		case isTCP && !SuitsTCP(step):
			return errors.New("it uses a middleware that is only for HTTP")
		case kind.Once && slices.ContainsFunc(steps[:i], func(earlier Step) bool { return KindOf(earlier) == kind }):
			return fmt.Errorf("it has %s twice", kind.Name)
		}
	}
	return Ensure(len(StepsOf[BasicAuth](steps))+len(StepsOf[ForwardAuth](steps)) <= maxAuthSteps,
		"it has basic and forward auth more than %d times", maxAuthSteps)
}

// Request is a request that muster explain is asked about, as a gateway's filters see it.
type Request struct {
	Scheme, Method, Authority, Path string
	// Query is empty, or starts with its question mark.
	Query string
	// Headers are by their names in lower case.
	Headers map[string][]string
	// Peer is the socket's address, and Client the one that trusted proxies name.
	Peer, Client netip.Addr
	// SentFor is X-Forwarded-For as it came to the gateway.
	SentFor []string
	// ProxiesByRange says that the listener has trusted proxies. TrustedFor is then that header, if the peer is one of them.
	ProxiesByRange bool
	TrustedFor     []string
	// Answered says that the request's route answers it, and does not forward it.
	Answered bool
}

// Target returns the path with the query.
func (r Request) Target() string { return r.Path + r.Query }

// Header returns the values of a header, whose name is in lower case.
func (r Request) Header(name string) []string {
	if name == "host" || name == ":authority" {
		return []string{r.Authority}
	}
	return r.Headers[name]
}

// Prediction is what a step does with a [Request]. The zero value lets it pass.
type Prediction struct {
	// Status is that of the step's own answer, and 0 if the request passes. Reason is a clause that says why.
	Status           int
	Location, Reason string
	// Assumption is a sentence on what only Envoy can know, and is taken for granted.
	Assumption string
	// ByClient says that another client might fare otherwise.
	ByClient bool
}

// WithoutTuning returns the steps that bear on a request's meaning, which are all but those with the role [Tune].
func WithoutTuning(steps []Step) []Step {
	return lists.Filter(steps, func(step Step) bool { return KindOf(step).Role != Tune })
}
