package traefik

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/model/routing"
)

const untilThenRefused = "correct the tag; until then the middleware's routes are refused"

func (in *instance) basicAuth(o *option) []routing.Step  { return in.passwords(o, false) }
func (in *instance) digestAuth(o *option) []routing.Step { return in.passwords(o, true) }

func (in *instance) passwords(o *option, digest bool) []routing.Step {
	users, file := o.at("users"), o.at("usersfile")
	step := routing.BasicAuth{
		Digest: digest, UsersFile: file.text(), Realm: o.at("realm").text(),
		RemoveHeader: o.at("removeheader").flag(false), UserHeader: o.at("headerfield").text(),
	}
	// The file provider has read its own. A tag's is looked for among those that the operator lists.
	if o.file != nil && step.UsersFile != "" {
		step.UsersFile, step.Users = "", usersIn(file)
	}
	if step.UsersFile != "" && !filepath.IsAbs(step.UsersFile) {
		step.UsersFile = filepath.Join(in.options.WorkingDir, step.UsersFile)
	}
	step, err := traefikv1.WithUsers(step, users.list())
	if err != nil {
		users.fail(err, untilThenRefused)
		return nil
	}
	return []routing.Step{step}
}

// usersIn returns the users of the file that an option of the file provider names.
func usersIn(file *option) []routing.User {
	content, isRead := file.content()
	users, err := routing.ParseUsers(content)
	if isRead && err != nil {
		file.warn(err, "correct the file; any other users are served")
	}
	return users
}

func (in *instance) forwardAuth(o *option, s section) []routing.Step {
	step := routing.ForwardAuth{
		RequestHeaders:       o.at("authrequestheaders").list(),
		ResponseHeaders:      o.at("authresponseheaders").list(),
		TrustForwarded:       o.at("trustforwardheader").flag(false),
		ResponseHeadersRegex: o.at("authresponseheadersregex").text(),
		ResponseCookies:      o.at("addauthcookiestoresponse").list(),
		KeepMethod:           o.at("preserverequestmethod").flag(false),
		SendBody:             o.at("forwardbody").flag(false),
		MaxBody:              max(o.at("maxbodysize").integer(), 0),
		MaxAnswer:            max(o.at("maxresponsebodysize").integer(), 0),
		SignInURL:            o.at("authsigninurl").text(),
	}
	keepsLocation := o.at("preservelocationheader").flag(false)
	skipVerify := o.at("tls").at("insecureskipverify").flag(false)
	readUnsupportedAuth(o)

	target := o.at("address")
	location, err := routing.ParseURL(target.text())
	if err == nil {
		step.Host, step.Path = location.Authority, location.Target
		if routing.ValidateSteps(routing.ForwardAuth{Host: step.Host, Path: step.Path}) != nil {
			err = errors.New("it is too long, or has a character that must be percent-encoded")
		}
	}
	if err != nil {
		target.fail(err, untilThenRefused)
		return nil
	}
	if !keepsLocation {
		step.Origin = location.Scheme + "://" + location.Authority
	}
	if in.fromFile() {
		step.To = in.destinationOf(location)
		tls := routing.UpstreamTLS{Enabled: true, SkipVerify: skipVerify, ServerName: step.To.Upstream.TLS.ServerName}
		in.clientTLS(&tls, o.at("tls").at("ca"), o.at("tls").at("cert"), o.at("tls").at("key"))
		if step.To.Upstream.TLS.Enabled {
			step.To.Upstream.TLS = tls
		}
		return []routing.Step{step}
	}
	name := s.nameOf(fmt.Sprintf("auth.%s.%s.%d", location.Scheme, location.Host, location.Port))
	server := traefikv1.AuthServer(name, location.Scheme, location.Address, skipVerify)
	if !slices.ContainsFunc(in.out.Memberships, func(m dialect.Membership) bool { return m.Name == server.Name }) {
		in.out.Memberships = append(in.out.Memberships, server)
	}
	step.To.Backend = server.Name
	return []routing.Step{step}
}

// readUnsupportedAuth reports the options of forward auth that Muster lacks. Those that change what is asked, or what
// the service may trust, refuse the route.
func readUnsupportedAuth(o *option) {
	const consequence = ", so the middleware's routes are refused"
	o.accept("headerfield")
	o.at("tls").accept("caoptional")
	if o.file != nil {
		return
	}
	for _, name := range []string{"ca", "cert", "key"} {
		o.at("tls").at(name).reject("a tag cannot bring certificates"+consequence, "give the authority as the gateway's upstream_ca_file, and remove the tag")
	}
}
