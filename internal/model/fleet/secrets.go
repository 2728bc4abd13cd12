package fleet

import (
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
)

// Set is all the fleets of a server, with their secrets. It is immutable.
type Set struct {
	Fleets []*Fleet
	// Secrets are by the name of their fleet.
	Secrets map[string]Secrets
}

// With returns the fleets of both sets. Of two with one name, it keeps that of s.
func (s Set) With(other Set) Set {
	both := Set{Fleets: slices.Clone(s.Fleets), Secrets: map[string]Secrets{}}
	for _, f := range other.Fleets {
		if !slices.ContainsFunc(s.Fleets, func(own *Fleet) bool { return own.Name == f.Name }) {
			both.Fleets = append(both.Fleets, f)
		}
	}
	maps.Copy(both.Secrets, other.Secrets)
	maps.Copy(both.Secrets, s.Secrets)
	return both
}

// Secrets are what a fleet's gateways get by SDS. They are kept apart from the [Fleet], so that a
// renewal leaves that as it was, and nothing is planned anew.
type Secrets struct {
	// Certificates are for HTTPS. The first is the default.
	Certificates []Certificate
	// UpstreamCA verifies instances that speak TLS.
	UpstreamCA File
	// ChallengeAnswers and Incomplete are from an [ACMESupply].
	ChallengeAnswers []ChallengeAnswer
	Incomplete       bool
	// ClientCAs verify clients, by the name of their [TLSOptions].
	ClientCAs map[string]File
	// Upstream has the authorities and the client certificates that a [routing.UpstreamTLS] can name. Authorities have no key.
	Upstream map[string]Certificate
	// AuthFiles are by their paths. They go into routes, and not by SDS.
	AuthFiles map[string]routing.AuthFile
	// Traefik is here since its files may hold keys. No gateway gets it as it is.
	Traefik TraefikFiles
}

// File is a file's content, and where it came from.
type File struct {
	Path    string
	Content string
}

// Certificate is a chain and its private key, both PEM.
type Certificate struct {
	// Name stays the same when the certificate is renewed.
	Name       string
	Chain, Key File
	// Hosts are the names that it is valid for, in lower case, each exact or "*." and a domain.
	Hosts               []string
	NotBefore, NotAfter time.Time
	// ByACME says that it is not from a file. It is the default only if none is.
	ByACME bool
}

// CertificateUse is a certificate's name, and the server names that it is chosen for.
type CertificateUse struct {
	Name   string
	Hosts  []string
	ByACME bool
}

// WithSecrets returns a copy of the fleet that has what planning must know of its secrets.
// A server name that several certificates have goes to the one that expires last.
func (f *Fleet) WithSecrets(secrets Secrets) *Fleet {
	all := slices.Concat(
		lists.Filter(secrets.Certificates, func(c Certificate) bool { return !c.ByACME }),
		lists.Filter(secrets.Certificates, func(c Certificate) bool { return c.ByACME }))
	best := map[string]int{}
	for i, certificate := range all {
		for _, host := range certificate.Hosts {
			if rival, taken := best[host]; !taken || certificate.NotAfter.After(all[rival].NotAfter) {
				best[host] = i
			}
		}
	}
	complete := *f
	complete.AuthFiles.ByPath = secrets.AuthFiles
	complete.ChallengeAnswers, complete.SecretsIncomplete = secrets.ChallengeAnswers, secrets.Incomplete
	complete.Certificates, complete.HasUpstreamCA = nil, secrets.UpstreamCA.Content != ""
	for i, certificate := range all {
		hosts := slices.DeleteFunc(slices.Clone(certificate.Hosts), func(host string) bool { return best[host] != i })
		complete.Certificates = append(complete.Certificates, CertificateUse{certificate.Name, hosts, certificate.ByACME})
	}
	complete.TLSOptions = slices.Clone(f.TLSOptions)
	for i, options := range f.TLSOptions {
		if authorities, read := secrets.ClientCAs[options.Name]; read {
			complete.TLSOptions[i].ClientCAs = authorities
		}
	}
	return &complete
}
