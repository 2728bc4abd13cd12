package marathon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/muster/muster/catalog/internal/remote"
)

// member is one configured Marathon server.
type member struct {
	// url has no credentials, so that it can be shown.
	url   *url.URL
	user  *url.Userinfo
	pause *remote.Pause
}

func parseMembers(options Options) ([]member, error) {
	if len(options.URLs) == 0 {
		return nil, errors.New("no URL is given")
	}
	scheme := "http://"
	if options.CAFile+options.CertFile+options.KeyFile != "" {
		scheme = "https://"
	}
	var members []member
	for i, text := range options.URLs {
		if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
			text = scheme + text
		}
		// The error goes by position, since the text may hold a password.
		parsed, err := url.Parse(strings.TrimRight(text, "/"))
		if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" ||
			parsed.RawQuery+parsed.Fragment != "" || strings.Contains(parsed.Path, "@") {
			return nil, fmt.Errorf("URL %d is malformed: want host:port, or http[s]://[user:password@]host[:port][/path]", i+1)
		}
		m := member{url: parsed, user: parsed.User, pause: &remote.Pause{}}
		if parsed.User = nil; m.user == nil && options.Username+options.Password != "" {
			m.user = url.UserPassword(options.Username, options.Password)
		}
		if m.user != nil && options.TokenFile != "" {
			return nil, errors.New("basic authentication and a token file are both given: want one of them")
		}
		members = append(members, m)
	}
	return members, nil
}

// origin is equal for two URLs of one server.
func origin(u *url.URL) string {
	return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
}

// rotation stays with one member until that fails.
type rotation struct {
	members []member
	current int
}

func (r *rotation) advance() { r.current = (r.current + 1) % len(r.members) }

// try fails only once every member has. It lists their errors in the order of the configuration,
// so that one outage reads as one problem.
func (r *rotation) try(ctx context.Context, attempt func(member) error) error {
	causes := make([]string, len(r.members))
	for range r.members {
		err := attempt(r.members[r.current])
		if err == nil || ctx.Err() != nil {
			return err
		}
		causes[r.current] = err.Error()
		r.advance()
	}
	return errors.New(strings.Join(causes, "; "))
}
