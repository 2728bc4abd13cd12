package auth

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"testing"
	"time"
)

func TestAListedCredentialStandsInOnlyForWhatItIsListedFor(t *testing.T) {
	withAuthenticator(t, func(t *testing.T, g *Authenticator, _ *fakeCatalog) {
		public, private, err := ed25519.GenerateKey(nil)
		must(t, err)
		template := &x509.Certificate{DNSNames: []string{"out.test"}, NotAfter: time.Now().Add(time.Hour)}
		der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		must(t, err)
		certificate, err := x509.ParseCertificate(der)
		must(t, err)
		authorities, err := ParseClientCAs(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
		must(t, err)
		out, billing, vault := sidecar("out", ""), sidecar("billing", ""), sidecar("vault", "")
		for name, credential := range map[Name]Credential{
			{FileToken, "out"}: {Token: "bad"}, {Certificate, "out.test"}: {Chain: []*x509.Certificate{certificate}},
		} {
			list := func(services ...Service) {
				g.SetPolicy(&Policy{ClientCAs: authorities, Tokens: map[Digest][]Name{DigestOf("bad"): {{FileToken, "out"}}}, Sidecars: map[Name][]Service{name: services}})
			}
			list(out.Service, billing.Service, Service{"another source", vault.Service.Name})
			p, err := g.Authenticate(t.Context(), credential)
			must(t, err)
			t.Cleanup(p.Close)
			_, err = p.Authorize(out)
			must(t, err)
			refused, err := p.AuthorizeStandIns([]Proxy{billing, vault})
			if err != nil || !slices.Equal(refused, []Proxy{vault}) {
				t.Errorf("%s: it is refused %v, with %v", name.Method, refused, err)
			}
			list(out.Service, billing.Service)
			expect(t, context.Cause(p.Context()), "")
			list(out.Service)
			expect(t, context.Cause(p.Context()), Forbidden)
		}
	})
}

func TestAWorkloadStandsInForNoOtherService(t *testing.T) {
	withAuthenticator(t, func(t *testing.T, g *Authenticator, c *fakeCatalog) {
		p := enter(t, g, c.signer(t, "key")(time.Hour), sidecar("shop/web", "1"), "")
		linked := []Proxy{sidecar("shop/billing", ""), sidecar("billing", "")}
		if refused, err := p.AuthorizeStandIns(linked); err != nil || !slices.Equal(refused, linked) {
			t.Errorf("it is refused %v, with %v", refused, err)
		}
	})
}
