package dns01

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/internal/files/secretfile"
)

// environment reads one provider's variables. Each may have any of its prefixes, and NAME_FILE names a file with the value of NAME.
type environment struct {
	prefixes []string
	secrets  []string
	// err is the first mistake.
	err error
}

func (e *environment) fail(format string, args ...any) {
	e.err = cmp.Or(e.err, fmt.Errorf(format, args...))
}

// text returns a variable's value, or "" if it is not set.
func (e *environment) text(name string) string {
	for _, prefix := range e.prefixes {
		if value := os.Getenv(prefix + name); value != "" {
			return value
		}
		if path := os.Getenv(prefix + name + "_FILE"); path != "" {
			value, err := secretfile.ReadPassword(path)
			if err != nil {
				e.fail("%s%s_FILE: %w", prefix, name, err)
			}
			return value
		}
	}
	return ""
}

// secret is text for a value that no error may show.
func (e *environment) secret(name string) string {
	value := e.text(name)
	if value != "" {
		e.secrets = append(e.secrets, value, url.QueryEscape(value))
	}
	return value
}

// required reads a variable that must be set.
func (e *environment) required(name string, read func(string) string) string {
	value := read(name)
	if value == "" {
		e.fail("%s%s is not set in the server's environment", e.prefixes[0], name)
	}
	return value
}

func (e *environment) seconds(name string, byDefault time.Duration) time.Duration {
	text := e.text(name)
	if text == "" {
		return byDefault
	}
	count, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		e.fail("%s%s is %.20q, and not a number of seconds", e.prefixes[0], name, text)
	}
	return time.Duration(count) * time.Second
}

func (*environment) followsAliases() bool {
	disabled, _ := strconv.ParseBool(os.Getenv("LEGO_DISABLE_CNAME_SUPPORT")) // As in lego, any other value is false.
	return !disabled
}

// redact returns an error, which may be nil, without the secrets in its text.
func (e *environment) redact(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	for _, secret := range e.secrets {
		text = strings.ReplaceAll(text, secret, "…")
	}
	return errors.New(text)
}
