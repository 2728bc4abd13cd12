package acme

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/textfile"
	"github.com/muster/muster/internal/lists"
)

// traefikResolver is one resolver's part of Traefik's acme.json. Every []byte is in base64 there.
type traefikResolver struct {
	Account *struct {
		Registration struct{ URI string }
		// PrivateKey is RSA, in PKCS #1.
		PrivateKey []byte
	}
	Certificates []struct{ Certificate, Key []byte }
}

// errNothingToTake says that a file is sound, and has nothing for a resolver. Any other error hides what the file has.
var errNothingToTake = errors.New("nothing is taken over")

// takeOver returns the account and the unexpired certificates that an acme.json has under a resolver's name. data and
// readErr are what reading it gave. Its errors quote nothing of the file.
func takeOver(r *resolver, data []byte, readErr error, now time.Time) (records []*record, _ error) {
	text := strings.TrimSpace(textfile.Decode(data))
	switch {
	case errors.Is(readErr, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no such file, so %w", errNothingToTake)
	case readErr != nil:
		return nil, readErr
	case text == "":
		return nil, fmt.Errorf("it is empty, so %w", errNothingToTake)
	}
	var file map[string]traefikResolver
	if json.Unmarshal([]byte(text), &file) != nil {
		return nil, errors.New("it is cut short, or is not the acme.json of Traefik 2 or 3")
	}
	names := slices.Sorted(maps.Keys(file))
	own, found := file[lists.Find(names, func(name string) bool { return strings.EqualFold(name, r.Name) })]
	if !found {
		return nil, fmt.Errorf("its resolvers are %.40q, so %w", names, errNothingToTake)
	}
	if own.Account != nil {
		// Traefik keeps one CA's account at a time, so this tells that of staging from the real one.
		if from, to := hostOf(own.Account.Registration.URI), hostOf(r.scope.Directory); from != "" && from != to {
			return nil, fmt.Errorf("its account is at %.80s and the resolver's directory at %s, so %w", from, to, errNothingToTake)
		}
		account, err := accountOf(r, own.Account.PrivateKey)
		if err != nil {
			return nil, err
		}
		records = append(records, account)
	}
	var damaged error
	for i, each := range own.Certificates {
		certificate := &record{scope: r.scope, Resolver: r.Name, Chain: string(each.Certificate), Key: string(each.Key)}
		if err := certificate.parseForeign(); err != nil {
			damaged = fmt.Errorf("its certificate %d cannot be served (%w), so of that %w", i+1, err, errNothingToTake)
		} else if certificate.isValid(now) {
			records = append(records, certificate)
		}
	}
	return records, damaged
}

func hostOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

func accountOf(r *resolver, der []byte) (*record, error) {
	key, err := x509.ParsePKCS1PrivateKey(der)
	if err != nil {
		return nil, errors.New("the key of its account cannot be read")
	}
	account := &record{scope: r.scope, signer: key}
	account.Key, err = encodeKey(key)
	return account, err
}

// parseForeign is parse for a certificate whose names are yet to be taken from its chain.
func (r *record) parseForeign() error {
	chain := parseChain(r.Chain)
	if len(chain) == 0 || len(chain[0].DNSNames) == 0 {
		return errors.New("it has no DNS name")
	}
	r.Names, r.Created = lists.SortedSet(lists.Map(chain[0].DNSNames, strings.ToLower)), chain[0].NotBefore
	return r.parse()
}

// readTakeOvers takes in what is new in each resolver's acme.json. Traefik may still be running, and renewing.
func (m *Manager) readTakeOvers() {
	var found []*record
	now := time.Now()
	m.mu.Lock()
	for _, g := range m.gateways {
		for _, r := range g.resolvers {
			if r.TakeOver == "" {
				continue
			}
			file := cmp.Or(m.takeOvers[r], &takeOverFile{err: filewatch.ErrBeingWritten})
			m.takeOvers[r] = file
			changed, _ := file.Refresh(r.TakeOver, now, filewatch.WriterPatience)
			if changed {
				var records []*record
				records, file.err = takeOver(r, file.Data, file.Err, now)
				found = append(found, records...)
			}
		}
	}
	m.mu.Unlock()
	m.mirror.adopt(found)
}

// awaitsTakeOver reports whether a scope's account may be in an acme.json that cannot be read. With no account, nothing is ordered.
func (m *Manager) awaitsTakeOver(s scope) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for r, file := range m.takeOvers {
		if r.scope == s && file.err != nil && !errors.Is(file.err, errNothingToTake) {
			return true
		}
	}
	return false
}
