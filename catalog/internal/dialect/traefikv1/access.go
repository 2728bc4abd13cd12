package traefikv1

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/routing"
)

// guard adds a step that limits access, and reports whether it could. Otherwise it refuses the route.
func (f *frontend) guard(l label, step routing.Step, err error) bool {
	if err = cmp.Or(err, routing.ValidateSteps(step)); err != nil {
		f.refuse(l, err, "correct or remove it")
		return false
	}
	f.steps = append(f.steps, step)
	return true
}

func (f *frontend) whiteList() {
	l := f.first(labelRanges, labelOldRanges)
	if l.key == "" {
		return
	}
	ranges, err := routing.ParseRanges(SplitList(l.value, ",")...)
	step := routing.AllowIPs{Ranges: ranges}
	if l.name == labelRanges && f.guardFlag(labelRangesForwarded) {
		step.Depth = routing.TrustedDepth
		f.warn(f.labels[labelRangesForwarded], errors.New("only the client address that the listener trusts is tested, not every entry of X-Forwarded-For"),
			"set trusted_hops on the listener to the number of proxies before it")
	}
	f.guard(l, step, err)
}

func (f *frontend) basicAuth() {
	if l := f.first(labelOldUsers, labelUsers, labelUsersFile, labelRemoveHeader); l.key != "" {
		step := routing.BasicAuth{UsersFile: f.text(labelUsersFile), RemoveHeader: f.guardFlag(labelRemoveHeader)}
		f.passwords(l, step, f.first(labelOldUsers, labelUsers).value)
	}
	if l := f.first(labelDigestUsers, labelDigestFile, labelDigestRemove); l.key != "" {
		step := routing.BasicAuth{Digest: true, UsersFile: f.text(labelDigestFile), RemoveHeader: f.guardFlag(labelDigestRemove)}
		f.passwords(l, step, f.text(labelDigestUsers))
	}
}

func (f *frontend) passwords(l label, step routing.BasicAuth, users string) {
	step.UserHeader = f.text(labelUserHeader)
	step, err := WithUsers(step, SplitList(users, ","))
	f.guard(l, step, err)
}

// WithUsers completes basic or digest auth as every version of Traefik does: with the default realm, and with the users
// of some lines after its own. The last counts for each name.
func WithUsers(step routing.BasicAuth, lines []string) (routing.BasicAuth, error) {
	step.Realm = cmp.Or(step.Realm, "traefik")
	parse := routing.ParseUser
	if step.Digest {
		parse = routing.ParseDigestUser
	}
	users := step.Users
	for _, line := range lines {
		user, err := parse(line)
		if err != nil {
			return step, err
		}
		users = append(users, user)
	}
	step = step.WithUsers(users)
	return step, routing.Ensure(len(step.Users) > 0 || len(users) == 0 || step.UsersFile != "", "no user is of the realm %.80q", step.Realm)
}

func (f *frontend) forwardAuth() {
	l := f.first(labelAuthAddress, labelAuthHeaders, labelAuthTrust, labelAuthSkipVerify)
	if l.key == "" {
		return
	}
	target, err := routing.ParseURL(f.text(labelAuthAddress))
	if err != nil || target.Scheme == "h2c" || !address.IsHost(target.Host) {
		// The address is not quoted, since it may hold a password.
		f.refuse(l, errors.New("forward auth needs an address such as https://auth.example.com/check, with no user or password"), "correct or remove it")
		return
	}
	// The backend's name has the host as it was written, and a new name would drain its cluster.
	at := catalog.Address{Host: (&url.URL{Host: target.Authority}).Hostname(), Port: target.Port}
	name := routing.Name{Dialect: dialectName, Name: "auth." + target.Scheme + "." + at.String()}
	server := AuthServer(name, target.Scheme, at, target.Scheme == "https" && f.flag(labelAuthSkipVerify, false))
	step := routing.ForwardAuth{
		To: routing.Destination{Backend: server.Name}, Host: target.Authority, Path: target.Target,
		ResponseHeaders: SplitList(f.text(labelAuthHeaders), ","), TrustForwarded: f.flag(labelAuthTrust, false),
	}
	if len(routing.StepsOf[routing.BasicAuth](f.steps)) > 0 {
		f.warn(l, errors.New("a request must pass both basic and forward auth, where Traefik used basic auth alone"), "remove one of the two")
	}
	added := f.guard(l, step, nil)
	if added {
		f.join(server)
	}
}

// clientCertificate reports the labels that pass a client's certificate on, and removes their headers, so that no
// client can forge what the service trusts.
func (f *frontend) clientCertificate() {
	asking := f.under(labelClientCertOptions)
	if f.flag(labelClientCert, false) {
		asking = append(asking, f.labels[labelClientCert])
	}
	if len(asking) > 0 {
		f.report(asking[0], errors.New("it is not supported: the gateway admits clients without a certificate, and the service gets no such header"),
			"pass TLS through to the service with a TCP router")
		f.steps = append(f.steps, NoClientCertificate...)
	}
}

const maxRateSets = 8

// rateLabel matches a label of a set of rates, and captures the set's name.
var rateLabel = regexp.MustCompile(`^frontend\.rateLimit\.rateSet\.([^ .]+)\.(?:period|average|burst)$`)

func (f *frontend) rateLimits() {
	var sets []string
	for _, l := range f.under(labelRateSets) {
		if parts := rateLabel.FindStringSubmatch(l.name); parts != nil {
			sets = append(sets, parts[1])
		}
	}
	sets = slices.Compact(sets)
	per := f.labels[labelRatePer]
	switch {
	case len(sets) == 0 && per.key == "":
	case len(sets) == 0 || per.key == "":
		f.warn(cmp.Or(per, f.under("frontend.rateLimit.")[0]), errors.New("there is no limit without both an extractorFunc and a rateSet"), "add what is missing")
	case len(sets) > maxRateSets:
		f.refuse(per, fmt.Errorf("it has more than %d sets of rates", maxRateSets), "use fewer")
	default:
		for _, set := range sets {
			limit, err := f.rateLimit(labelRateSets+set+".", per.value)
			added := f.guard(per, limit, err)
			if added {
				f.warn(per, ErrRateLimit, RateLimitFix)
			}
		}
	}
}

// rateLimit reads one set of rates, whose labels begin with set.
func (f *frontend) rateLimit(set, per string) (limit routing.RateLimit, err error) {
	switch header, isHeader := strings.CutPrefix(per, "request.header."); {
	case isHeader && header != "":
		limit.PerHeader = header
	case per == "request.host":
		limit.PerHeader = "host"
	case per == "client.ip":
		limit.PerClient = true
	default:
		return limit, fmt.Errorf("%.80q is none of client.ip, request.host and request.header.NAME", per)
	}
	period := f.text(set + "period")
	if period != "" && strings.Trim(period, "0123456789") == "" {
		period += "s"
	}
	if limit.Per, err = time.ParseDuration(period); err != nil {
		return limit, fmt.Errorf("the period %.80q is not a duration such as 10s", period)
	}
	average, badAverage := f.labels[set+"average"].number(1, math.MaxInt32)
	burst, badBurst := f.labels[set+"burst"].number(1, math.MaxInt32)
	limit.Requests, limit.Burst = uint32(average), uint32(burst) //nolint:gosec // Their range is checked.
	return limit, cmp.Or(badAverage, badBurst)
}

func (f *frontend) limitBody() {
	l := f.labels[labelMaxBody]
	most, err := l.number(math.MinInt64, math.MaxInt64)
	if err == nil && most <= 0 {
		return
	}
	added := f.guard(l, routing.LimitBody{Max: most}, err)
	if added && most > routing.MaxBufferedBody {
		f.warn(l, ErrBufferedBody, BufferedBodyFix)
	}
}
