package routing

import (
	"cmp"
	"net/textproto"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// maxAuthSteps limits the times that one route has basic or forward auth, each of which may cost a call for each request.
const maxAuthSteps = 8

// BasicAuth answers 401 unless the request has one of the users' passwords.
type BasicAuth struct {
	Users []User
	// UsersFile names a file of further users, which [AuthFiles.Fill] adds.
	UsersFile string
	// Realm is what a browser shows, and keeps the password under.
	Realm string
	// Digest asks by HTTP's digest scheme in place of the basic one.
	Digest bool
	// RemoveHeader keeps the credentials from the service.
	RemoveHeader bool
	// UserHeader names a request header that is told who it was.
	UserHeader string
	// AfterForwardAuth has the password asked for at the step's place among the route's forward auths, and not before all.
	AfterForwardAuth bool
}

// ValidateStep implements [Step].
func (s BasicAuth) ValidateStep() error {
	if len(s.Users) > MaxUsers {
		return errTooManyUsers
	}
	seen := map[string]bool{}
	for _, user := range s.Users {
		if err := cmp.Or(user.validate(s.Digest), Ensure(!seen[user.Name], "user %q is listed twice", user.Name)); err != nil {
			return err
		}
		seen[user.Name] = true
	}
	return cmp.Or(Ensure(len(s.Users) > 0 || s.UsersFile != "", "the list of users is empty"),
		ValidateText("the users' file", s.UsersFile), ValidateText("the realm", s.Realm), optional(s.UserHeader, ValidateOwnHeader))
}

// WithUsers returns the step with those of some users who can sign in by its scheme and in its realm, in place of its own.
// Of several with one name, the last counts.
func (s BasicAuth) WithUsers(users []User) BasicAuth {
	s.Users = nil
	places := map[string]int{}
	for _, user := range users {
		realm, _, isDigest := strings.Cut(user.Hash, ":")
		if isDigest != s.Digest || isDigest && realm != s.Realm {
			continue
		}
		if i, listed := places[user.Name]; listed {
			s.Users[i] = user
		} else {
			places[user.Name], s.Users = len(s.Users), append(s.Users, user)
		}
	}
	return s
}

// ForwardAuth asks another service about each request, with a GET that carries its headers and
// X-Forwarded-*. A 2xx admits it, and any other answer goes to the client.
type ForwardAuth struct {
	To Destination
	// Host and Path are those of the question. Path may have a query.
	Host, Path string
	// RequestHeaders, if there are any, are the only ones of the client's that are sent along.
	RequestHeaders []string
	// TrustForwarded passes on the request's X-Forwarded-* headers, as far as the listener has kept them.
	TrustForwarded bool
	// KeepMethod asks with the request's own method.
	KeepMethod bool
	// SendBody sends the request's body along. One of more than MaxBody bytes, if that is not 0, gets 401.
	SendBody bool
	MaxBody  int64

	// ResponseHeaders are copied from the answer to the request, in place of any that it has. So are
	// those whose names, in their canonical case, have a match of ResponseHeadersRegex.
	ResponseHeaders      []string
	ResponseHeadersRegex string
	// ResponseCookies are the cookies of a 2xx answer that are passed on to the client, in place of the service's.
	ResponseCookies []string
	// MaxAnswer, if it is not 0, is the number of bytes past which an answer's body counts as a 401.
	MaxAnswer int64
	// SignInURL, if it is set, is where a 401 redirects to.
	SignInURL string
	// Origin, if it is set, is the scheme and host that a relative Location in an answer is resolved against.
	Origin string

	// SeesChanges has [Unfold] fill in Changes. The server is otherwise asked about the request as it came.
	SeesChanges bool
	Changes     Changes
}

// ValidateStep implements [Step].
func (s ForwardAuth) ValidateStep() error {
	return cmp.Or(s.To.Upstream.Validate(), validateAuthority(s.Host), ValidateTarget(s.Path),
		each(s.RequestHeaders, ValidateHeaderName), each(s.ResponseHeaders, ValidateOwnHeader), each(s.ResponseCookies, validateWord),
		optional(s.ResponseHeadersRegex, validateNameRegex), ValidateText("the URL for signing in", s.SignInURL))
}

// validateNameRegex checks an expression for the names of headers. It must be small, as muster run tries it on all of a request's.
func validateNameRegex(regex string) error {
	const most = 256
	if err := cmp.Or(ValidateText("the expression", regex), ValidateRegex(regex)); err != nil {
		return err
	}
	parsed, err := syntax.Parse(regex, syntax.Perl)
	if err != nil {
		return err
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return err
	}
	return Ensure(len(program.Inst) <= most, "the expression for headers has more than %d instructions", most)
}

func (s ForwardAuth) replaces(header string) bool {
	if slices.ContainsFunc(s.ResponseHeaders, func(name string) bool { return strings.EqualFold(name, header) }) {
		return true
	}
	if s.ResponseHeadersRegex == "" {
		return false
	}
	matches, _ := regexp.MatchString(s.ResponseHeadersRegex, textproto.CanonicalMIMEHeaderKey(header)) // A valid step's compiles.
	return matches
}

// JWT answers 401 unless the request has a token that one of some keys has signed, that is valid now, and that is from
// the issuer and for one of the audiences. It answers 403 to such a token that lacks a claim.
type JWT struct {
	Issuer string
	// Audiences is empty if the token may be for any.
	Audiences []string
	Keys      KeySet
	// Header or Cookie has the token alone. With neither, it is the bearer token in Authorization.
	Header, Cookie string
	Claims         []Claim
	ClaimHeaders   []ClaimHeader
}

// KeySet says where the keys for tokens are: at a URL, or else in a file.
type KeySet struct {
	// To is the server of the URL, and Host and Path what it is asked for.
	To         Destination
	Host, Path string
	// File is the operator's, and JSON what [AuthFiles.Fill] has found in it.
	File, JSON string
}

// Claim is one that a token must have: with one of the values or, if there are none, with any. Dots in its name lead into objects.
type Claim struct {
	Name   string
	Values []string
}

// ClaimHeader is a request header that has the value of a claim, and is removed if the token lacks that.
type ClaimHeader struct{ Header, Claim string }

// keysHost matches the hosts that Envoy's parser of URLs takes. For any other, it would reject the keys of every route.
var keysHost = regexp.MustCompile(`^(?:[A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(?::\d+)?$`)

// ValidateStep implements [Step].
func (s JWT) ValidateStep() error {
	text := func(text string) error { return ValidateText("a claim", text) }
	keys := ValidateText("the file of keys", s.Keys.File)
	if s.Keys.File == "" {
		keys = cmp.Or(s.Keys.To.Upstream.Validate(), validateAuthority(s.Keys.Host), ValidateTarget(s.Keys.Path),
			Ensure(keysHost.MatchString(s.Keys.Host), "Envoy fetches keys only from an IP, or a host of letters, digits, dots and dashes"))
	}
	return cmp.Or(keys, text(s.Issuer), each(s.Audiences, text), optional(s.Header, ValidateOwnHeader), optional(s.Cookie, validateWord),
		Ensure(s.Header == "" || s.Cookie == "", "the token is either in a header or in a cookie"),
		each(s.Claims, func(c Claim) error { return cmp.Or(text(c.Name), each(c.Values, text)) }),
		each(s.ClaimHeaders, func(c ClaimHeader) error { return cmp.Or(ValidateOwnHeader(c.Header), text(c.Claim)) }))
}

func (s JWT) replaces(header string) bool {
	return slices.ContainsFunc(s.ClaimHeaders, func(c ClaimHeader) bool { return strings.EqualFold(c.Header, header) })
}
