package acme

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/store"
)

// format is the version of what is stored, which docs/reference/acme.md describes. A field may be added within it, if a replica
// that drops the field does no harm.
const format = 1

// storeFolder is the key below which all records are.
const storeFolder = "acme"

// scope is a fleet at a CA. It has one account, and its certificates serve all of the fleet's resolvers with that CA.
type scope struct {
	Gateway   string `json:"gateway"`
	Directory string `json:"directory"`
}

// digest names some texts in a key, since Nomad's paths take no dot or star.
func digest(texts ...string) string {
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(strings.Join(texts, "\n"))))
}

func (s scope) folder() string { return storeFolder + "/" + digest(s.Gateway, s.Directory) + "/" }

// keyOf returns the key of the certificate with some sorted names, or with none that of the account.
func (s scope) keyOf(names []string) string {
	if len(names) == 0 {
		return s.folder() + "account"
	}
	return s.folder() + digest(names...)
}

// record is one value in the store: an account, or with names a certificate and how ordering it has gone. It is immutable
// once it is shared.
type record struct {
	Format int `json:"format"`
	scope
	Names []string `json:"names,omitempty"`
	// Key and Chain are PEM. A certificate has neither until it is issued.
	Key   string `json:"key,omitempty"`
	Chain string `json:"chain,omitempty"`

	// Resolver is the last that ordered it. Service is the one whose tags caused the first order, at Created.
	Resolver string    `json:"resolver,omitempty"`
	Service  string    `json:"service,omitempty"`
	Created  time.Time `json:"created,omitzero"`
	// Obtained is when the chain came. It is zero for one that was taken over.
	Obtained time.Time   `json:"obtained,omitzero"`
	Renewal  renewalInfo `json:"renewal,omitzero"`
	Order    openOrder   `json:"order,omitzero"`
	Failure  failure     `json:"failure,omitzero"`
	// Parts are the certificates that are ordered in its place, since the CA refused only some of its names.
	Parts [][]string `json:"parts,omitempty"`

	// version is that in the store which this record is, or is to replace if it is unsaved.
	version uint64
	unsaved bool
	// certificate and signer are Key and Chain, parsed: the first for a certificate, and the second for an account.
	certificate fleet.Certificate
	signer      crypto.Signer
}

// renewalInfo is what the CA last said of when to renew (ARI, RFC 9773).
type renewalInfo struct {
	WindowStart time.Time `json:"window_start,omitzero"`
	// At is the time that was chosen within the window.
	At        time.Time `json:"at,omitzero"`
	NextCheck time.Time `json:"next_check,omitzero"`
}

// openOrder lets another replica finish an order.
type openOrder struct {
	URL string `json:"url,omitempty"`
	Key string `json:"key"`
}

// failure describes the orders that have failed since the last that did not.
type failure struct {
	Count int       `json:"count"`
	At    time.Time `json:"at"`
	Cause string    `json:"cause"`
	// Refused says that the CA answered, and said no.
	Refused bool `json:"refused,omitempty"`
	// ForgivenAt is when none of the refusals counts against the CA's limit any more.
	ForgivenAt time.Time `json:"forgiven_at,omitzero"`
}

func (r *record) storeKey() string { return r.keyOf(r.Names) }

func (r *record) isIssued() bool { return r != nil && r.Chain != "" }

// expiryLead is how long before its end a certificate gives way to another.
const expiryLead = 5 * time.Second

func (r *record) isValid(now time.Time) bool {
	return r.isIssued() && now.Add(expiryLead).Before(r.certificate.NotAfter)
}

// isNewerThan reports whether r has a later certificate than another record, which may be nil.
func (r *record) isNewerThan(other *record) bool {
	return r.isIssued() && (!other.isIssued() || r.certificate.NotBefore.After(other.certificate.NotBefore))
}

func (r *record) encode() string {
	stored := *r
	stored.Format = format
	text, _ := json.Marshal(stored) // It has only strings, numbers and times.
	return string(text)
}

// decode reads an entry of the store. Its errors quote nothing of the value.
func decode(entry store.Entry) (*record, error) {
	r := &record{version: entry.Version}
	err := json.Unmarshal([]byte(entry.Value), r)
	switch {
	case r.Format > format:
		return nil, fmt.Errorf("it has format %d, from a newer Muster; this one reads format %d", r.Format, format)
	case err != nil || r.Format != format || r.storeKey() != entry.Key:
		return nil, errors.New("it is not a record of Muster's")
	}
	return r, r.parse()
}

// parse checks Key and Chain, and fills in what follows from them.
func (r *record) parse() (err error) {
	switch {
	case len(r.Names) == 0:
		r.signer, err = parseKey(r.Key)
	case r.isIssued():
		// The name must stay the same at a renewal, and differ from that of any other certificate.
		name := "acme:" + r.Names[0] + ":" + digest(r.storeKey())[:8]
		r.certificate, err = fleet.ParsePair(fleet.File{Path: name, Content: r.Chain}, fleet.File{Path: name + ".key", Content: r.Key})
		r.certificate.ByACME = true
	}
	return err
}

// parseChain returns the certificates of a PEM text, up to the first that cannot be read.
func parseChain(text string) (chain []*x509.Certificate) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			break
		}
		chain = append(chain, certificate)
	}
	return chain
}

// leaf returns the first certificate of a record that is issued.
func (r *record) leaf() *x509.Certificate { return parseChain(r.certificate.Chain.Content)[0] }

var rsaBits = map[config.KeyType]int{config.RSA2048: 2048, config.RSA3072: 3072, config.RSA4096: 4096, config.RSA8192: 8192}

// newKey returns a new private key as PEM.
func newKey(kind config.KeyType) (_ string, err error) {
	var key crypto.Signer
	switch {
	case rsaBits[kind] > 0:
		key, err = rsa.GenerateKey(rand.Reader, rsaBits[kind])
	case kind == config.EC384:
		key, err = ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	default:
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	if err != nil {
		return "", err
	}
	return encodeKey(key)
}

func encodeKey(key crypto.Signer) (string, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), err
}

func parseKey(text string) (crypto.Signer, error) {
	if block, _ := pem.Decode([]byte(text)); block != nil {
		key, _ := x509.ParsePKCS8PrivateKey(block.Bytes) // It is nil after an error.
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	return nil, errors.New("its key cannot be read")
}
