package traefikv1

import (
	"cmp"
	"errors"
	"net/url"
	"strconv"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dialect"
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
	l := f.first(labelOldUsers, labelUsers, labelRemoveHeader)
	if l.key == "" {
		return
	}
	step := routing.BasicAuth{RemoveHeader: f.guardFlag(labelRemoveHeader), UserHeader: f.text(labelUserHeader)}
	var invalid error
	for _, line := range SplitList(f.first(labelOldUsers, labelUsers).value, ",") {
		user, err := routing.ParseUser(line)
		step.Users, invalid = append(step.Users, user), cmp.Or(invalid, err)
	}
	f.guard(l, step, invalid)
}

func (f *frontend) forwardAuth() {
	l := f.first(labelAuthAddress, labelAuthHeaders, labelAuthTrust, labelAuthSkipVerify)
	if l.key == "" {
		return
	}
	target, server, err := parseAuthAddress(f.text(labelAuthAddress))
	if err != nil {
		f.refuse(l, err, "correct or remove it")
		return
	}
	backend := routing.Backend{Name: routing.Name{Dialect: dialectName, Name: "auth." + target.Scheme + "." + server.String()}}
	backend.Upstream.Protocol = catalog.HTTP
	if target.Scheme == "https" {
		backend.Upstream.TLS = routing.UpstreamTLS{Enabled: true, ServerName: server.Host, SkipVerify: f.flag(labelAuthSkipVerify, false)}
	}
	if backend.Upstream.TLS.SkipVerify {
		// One service's choice must not weaken another's.
		backend.Name.Name += ".unverified"
	}
	step := routing.ForwardAuth{
		To: routing.Destination{Backend: backend.Name}, Host: target.Host, Path: target.RequestURI(),
		ResponseHeaders: SplitList(f.text(labelAuthHeaders), ","), TrustForwarded: f.flag(labelAuthTrust, false),
	}
	if len(routing.StepsOf[routing.BasicAuth](f.steps)) > 0 {
		f.warn(l, errors.New("a request must pass both basic and forward auth, where Traefik used basic auth alone"), "remove one of the two")
	}
	if f.guard(l, step, nil) {
		f.join(dialect.Membership{Backend: backend, Fixed: server, Independent: true})
	}
}

// NoClientCertificate removes the headers in which Traefik tells a service of a client's certificate.
var NoClientCertificate = []routing.Step{
	routing.SetHeader{Name: "X-Forwarded-Tls-Client-Cert"},
	routing.SetHeader{Name: "X-Forwarded-Tls-Client-Cert-Info"},
	routing.SetHeader{Name: "X-Forwarded-Tls-Client-Cert-Infos"},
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

func parseAuthAddress(text string) (*url.URL, catalog.Address, error) {
	// The address is not quoted, since it may hold a password.
	invalid := errors.New("forward auth needs an address such as https://auth.example.com/check, with no user or password")
	target, err := url.Parse(text)
	if err != nil || target.User != nil || routing.ValidateHost(target.Hostname()) != nil {
		return nil, catalog.Address{}, invalid
	}
	ownPort, known := map[string]string{"http": "80", "https": "443"}[target.Scheme]
	port, err := strconv.ParseUint(cmp.Or(target.Port(), ownPort), 10, 16)
	if _, isIP := address.ParseIP(target.Hostname()); !known || err != nil || port == 0 || !isIP && !address.IsHostName(target.Hostname()) {
		return nil, catalog.Address{}, invalid
	}
	return target, catalog.Address{Host: target.Hostname(), Port: uint16(port)}, nil
}
