package acme

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"

	"github.com/muster/muster/cmd/muster/internal/acme/dns01"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/wakeup"
)

// orderTimeout ends an order that would hang. It has room for the slowest DNS provider.
const orderTimeout = 30 * time.Minute

// order is one attempt to get a certificate. It takes the protocol's steps itself, where acmez.Client would hide the order's
// URL, which lets another replica finish it, and which of several names failed.
type order struct {
	*Manager
	connection
	resolver *resolver
	account  acme.Account
	// record is the certificate's, as it was last saved.
	record record
	// failedNames are those that the failure is about, if it is not about all.
	failedNames []string
}

// order gets the certificate of a need, and saves that or the failure.
func (m *Manager) order(ctx context.Context, n *need, account *record) {
	o := &order{Manager: m, resolver: n.resolver, account: acme.Account{PrivateKey: account.signer}}
	o.record = *cmp.Or(n.record, &record{scope: n.resolver.scope, Names: n.names, Service: n.service, Created: time.Now().UTC()})
	o.record.Resolver = n.resolver.Name
	// This write comes first: it fails if the record has changed, or if the result could not be saved either.
	if err := o.saveKey(ctx); err != nil {
		return
	}
	logger := m.logger.With(zap.String("gateway", n.resolver.scope.Gateway), zap.Strings("names", n.names))
	logger.Info("ordering a certificate", zap.String("resolver", n.resolver.Name))
	issued, err := o.obtain(ctx)
	switch {
	case err == nil:
		logger.Info("certificate issued", zap.Time("not_after", issued.certificate.NotAfter))
		if _, err := m.mirror.save(ctx, issued); err != nil {
			m.mirror.adopt([]*record{issued})
		}
	case ctx.Err() == nil:
		o.noteFailure(err)
		_ = o.save(ctx) // A store that fails stops all orders, and is reported.
	}
}

func (o *order) save(ctx context.Context) error {
	saved, err := o.mirror.save(ctx, &o.record)
	if err == nil {
		o.record = *saved
	}
	return err
}

// saveKey saves the record with the key for its next certificate, which is that of an unfinished order if there is one.
func (o *order) saveKey(ctx context.Context) (err error) {
	if _, unreadable := parseKey(o.record.Order.Key); unreadable != nil || o.record.Order.URL == "" {
		o.record.Order = openOrder{}
		if o.record.Order.Key, err = newKey(o.resolver.KeyType); err != nil {
			return err
		}
	}
	return o.save(ctx)
}

// obtain returns the record with a new certificate.
func (o *order) obtain(ctx context.Context) (_ *record, err error) {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	if hasWildcard(o.record.Names) && !o.resolver.UsesDNS() {
		return nil, fmt.Errorf("a wildcard needs DNS-01, and resolver %s has no dns", o.resolver.Name)
	}
	if o.connection, err = o.resolver.connect(o.logger); err != nil {
		return nil, err
	}
	defer o.close()
	if err := o.signIn(ctx); err != nil {
		return nil, fmt.Errorf("the account: %w", err)
	}
	placed, err := o.place(ctx)
	if err == nil && placed.Status == acme.StatusPending {
		err = o.authorize(ctx, placed.Authorizations)
	}
	if err == nil {
		placed, err = o.finalize(ctx, placed)
	}
	if err != nil {
		return nil, err
	}
	chains, err := o.client.GetCertificateChain(ctx, o.account, placed.Certificate)
	if err != nil {
		return nil, fmt.Errorf("fetching the certificate: %w", err)
	}
	issued := o.record
	issued.Key, issued.Chain, issued.Obtained = o.record.Order.Key, chooseChain(chains, o.resolver.PreferredChain), time.Now().UTC()
	issued.Order, issued.Failure, issued.Renewal = openOrder{}, failure{}, renewalInfo{}
	if err := issued.parse(); err != nil || !issued.isIssued() {
		return nil, fmt.Errorf("the certificate that the CA issued cannot be served: %w", cmp.Or(err, errors.New("it is empty")))
	}
	return &issued, nil
}

// signIn finds the account of the key, and registers it if the CA has none. Orders that start together share that, since a
// binding may be good for only one registration.
func (o *order) signIn(ctx context.Context) error {
	found, err, _ := o.signIns.Do(o.resolver.scope.folder(), func() (any, error) {
		account, err := o.client.GetAccount(ctx, o.account)
		if problemOf(err).Type != acme.ProblemTypeAccountDoesNotExist {
			return account, err
		}
		account = acme.Account{PrivateKey: o.account.PrivateKey, TermsOfServiceAgreed: true}
		if o.resolver.Email != "" {
			account.Contact = []string{"mailto:" + o.resolver.Email}
		}
		if o.binding != nil {
			if err := account.SetExternalAccountBinding(ctx, o.client, *o.binding); err != nil {
				return account, err
			}
		}
		return o.client.NewAccount(ctx, account)
	})
	o.account = found.(acme.Account)
	return err
}

// problemOf returns the CA's answer within an error. It is zero if there is none.
func problemOf(err error) acme.Problem {
	problem, _ := errors.AsType[acme.Problem](err)
	return problem
}

// isRefusal reports whether the CA has said no, as opposed to being out of reach or out of order.
func isRefusal(err error) bool {
	problem := problemOf(err)
	return problem.Type != "" && problem.Status < http.StatusInternalServerError && problem.Type != acme.ProblemTypeServerInternal
}

// place returns the unfinished order if it can still be finished, and otherwise places a new one and saves its URL.
func (o *order) place(ctx context.Context) (acme.Order, error) {
	if url := o.record.Order.URL; url != "" {
		open, err := o.client.GetOrder(ctx, o.account, acme.Order{Location: url})
		if err == nil && open.Status != acme.StatusInvalid && open.Status != acme.StatusExpired {
			return open, nil
		}
	}
	wanted := acme.Order{Profile: o.resolver.Profile}
	for _, name := range o.record.Names {
		wanted.Identifiers = append(wanted.Identifiers, acme.Identifier{Type: "dns", Value: name})
	}
	if directory, err := o.client.GetDirectory(ctx); err == nil && directory.RenewalInfo != "" && o.record.isIssued() {
		wanted.Replaces, _ = acme.ARIUniqueIdentifier(o.record.leaf()) // Without it, this is an ordinary order.
	}
	placed, err := o.client.NewOrder(ctx, o.account, wanted)
	// CAs differ in how they answer for a certificate that is replaced already, or is another account's.
	if problem := problemOf(err); wanted.Replaces != "" && problem.Type != "" && problem.Type != acme.ProblemTypeRateLimited {
		wanted.Replaces = ""
		placed, err = o.client.NewOrder(ctx, o.account, wanted)
	}
	if err != nil {
		o.failedNames = rejectedNames(problemOf(err), o.record.Names)
		return placed, err
	}
	o.record.Order.URL = placed.Location
	return placed, o.save(ctx)
}

// rejectedNames returns those that the CA takes no order for. If it does not say which, half are tried apart from the rest.
func rejectedNames(problem acme.Problem, names []string) []string {
	rejected := lists.Map(problem.Subproblems, func(each acme.Subproblem) string { return each.Identifier.Value })
	if len(rejected) == 0 && problem.Type == acme.ProblemTypeRejectedIdentifier {
		return names[:len(names)/2]
	}
	return rejected
}

// authorize meets the challenges of an order. It lets all of them end, so that it is known which names fail.
func (o *order) authorize(ctx context.Context, urls []string) error {
	kind := acme.ChallengeTypeHTTP01
	if o.dns != nil {
		kind = acme.ChallengeTypeDNS01
	}
	var challenges []dns01.Challenge
	names, failures := make([]string, len(urls)), make([]error, len(urls))
	for i, url := range urls {
		authorization, err := o.client.GetAuthorization(ctx, o.account, url)
		if err != nil {
			return err
		}
		c := lists.Find(authorization.Challenges, func(c acme.Challenge) bool { return c.Type == kind })
		switch names[i] = authorization.IdentifierValue(); {
		case authorization.Status == acme.StatusValid:
		case c.Type == "":
			failures[i] = fmt.Errorf("the CA offers no %s challenge", kind)
		default:
			challenges = append(challenges, dns01.Challenge{
				Domain: authorization.Identifier.Value, Token: c.Token, KeyAuthorization: c.KeyAuthorization, Value: c.DNS01KeyAuthorization(),
				Validate: func() { failures[i] = o.validate(ctx, authorization, c) },
				Fail:     func(err error) { failures[i] = err },
			})
		}
	}
	if err := o.solve(ctx, challenges); err != nil {
		return err
	}
	var first error
	for i, err := range failures {
		if err != nil {
			first = cmp.Or(first, fmt.Errorf("the %s challenge for %s: %w", kind, names[i], err))
		}
		// Any other failure may pass, so it divides a certificate only the second time.
		if isRefusal(err) || err != nil && o.record.Failure.Count > 0 {
			o.failedNames = append(o.failedNames, names[i])
		}
	}
	return first
}

// solve has each challenge validated. Gateways answer those of HTTP-01 with no further word.
func (o *order) solve(ctx context.Context, challenges []dns01.Challenge) error {
	if o.dns != nil {
		return o.dns.Solve(ctx, challenges)
	}
	// CAs limit the requests of one client in a second.
	for batch := range slices.Chunk(challenges, 5) {
		var validating sync.WaitGroup
		for _, c := range batch {
			validating.Go(c.Validate)
		}
		validating.Wait()
	}
	return nil
}

func (o *order) validate(ctx context.Context, authorization acme.Authorization, challenge acme.Challenge) error {
	if challenge.Status == acme.StatusPending {
		if _, err := o.client.InitiateChallenge(ctx, o.account, challenge); err != nil {
			return err
		}
	}
	_, err := o.client.PollAuthorization(ctx, o.account, authorization)
	return err
}

// finalize returns the order once it has a certificate.
func (o *order) finalize(ctx context.Context, placed acme.Order) (_ acme.Order, err error) {
	for err == nil && placed.Status == acme.StatusProcessing && wakeup.Sleep(ctx, time.Second) {
		placed, err = o.client.GetOrder(ctx, o.account, placed)
	}
	if err != nil || placed.Status == acme.StatusValid {
		return placed, err
	}
	key, err := parseKey(o.record.Order.Key)
	if err != nil {
		return placed, err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: o.record.Names}, key)
	if err != nil {
		return placed, err
	}
	return o.client.FinalizeOrder(ctx, o.account, placed, request)
}

// chooseChain returns the chain that ends in the named root, or else the first.
func chooseChain(chains []acme.Certificate, root string) (chosen string) {
	for i, each := range chains {
		chain := parseChain(string(each.ChainPEM))
		if root != "" && len(chain) > 0 && chain[len(chain)-1].Issuer.CommonName == root {
			return string(each.ChainPEM)
		} else if i == 0 {
			chosen = string(each.ChainPEM)
		}
	}
	return chosen
}

// noteFailure puts an error into the record. If only some names are at fault, it divides them from the others.
func (o *order) noteFailure(err error) {
	r, cause := &o.record, err.Error()
	r.Failure = r.Failure.followedBy(time.Now().UTC(), strings.ToValidUTF8(cause[:min(len(cause), 1000)], ""), isRefusal(err))
	if r.Failure.Refused {
		r.Order = openOrder{}
	}
	failed := lists.Filter(r.Names, func(name string) bool { return slices.Contains(o.failedNames, name) })
	if len(failed) > 0 && len(failed) < len(r.Names) {
		r.Parts = [][]string{lists.Filter(r.Names, func(name string) bool { return !slices.Contains(failed, name) }), failed}
		r.Order = openOrder{}
	}
}

// checkRenewal asks the CA when to renew a certificate, and saves the answer with the time to ask again.
func (m *Manager) checkRenewal(ctx context.Context, n *need) {
	next, now := *n.record, time.Now().UTC()
	var info acme.RenewalInfo
	c, err := n.resolver.connect(m.logger)
	if err == nil {
		defer c.close()
		info, err = c.client.GetRenewalInfo(ctx, next.leaf())
	}
	pause := 6 * time.Hour
	switch {
	case errors.Is(err, acme.ErrUnsupported):
		pause = day
	case err != nil:
		m.logger.Debug("no renewal information", zap.Strings("names", n.names), zap.Error(err))
		pause = time.Hour
	case info.RetryAfter != nil:
		pause = min(max(info.RetryAfter.Sub(now), time.Minute), day)
	}
	if err == nil && !info.SuggestedWindow.Start.Equal(next.Renewal.WindowStart) {
		next.Renewal.WindowStart, next.Renewal.At = info.SuggestedWindow.Start, info.SelectedTime
	}
	next.Renewal.NextCheck = now.Add(pause)
	_, _ = m.mirror.save(ctx, &next) // A store that fails stops all checks, and is reported.
}
