package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/problem"
)

const (
	minTokenLength = 16
	// credentialsInterval is the longest time between two readings of the files.
	credentialsInterval = 500 * time.Millisecond
)

// door keeps the server's certificate and the guard's policy in step with the configuration and
// its files. It reads nothing until it is opened, since proxies may share the configuration.
type door struct {
	logger   *zap.Logger
	problems *problem.Log[struct{}]
	running  *config.Config
	// guard is nil where nothing is asked of clients.
	guard       *auth.Guard
	keeper      *statefile.Keeper[auth.Memory]
	certificate ownCertificate

	mu     sync.Mutex
	config *config.Config
	opened bool
	// files are as they were last read.
	files map[string]fileContent
	// fileProblems are those of the configuration and the files, which time does not change.
	fileProblems []catalog.Problem
}

type fileContent struct{ data, failure string }

func newDoor(c *config.Config, sources []catalog.Source, logger *zap.Logger) *door {
	d := &door{logger: logger, problems: problem.NewLog[struct{}](logger), running: c, keeper: statefile.NewKeeper(credentialsIn(c.Outages().StateDir), logger)}
	options := auth.Options{Methods: c.Auth.Methods, Audience: c.Auth.Audience, Interval: c.Auth.RecheckInterval, Changed: d.keeper.Changed}
	for _, source := range sources {
		if consul, ok := source.(auth.Consul); ok {
			options.Consul = consul
		}
		if nomad, ok := source.(auth.Nomad); ok {
			options.Nomad = nomad
		}
	}
	if c.Auth.IsOn() || len(c.Auth.Methods) == 0 && options.Consul != nil {
		d.guard = auth.NewGuard(options)
	}
	return d
}

// tlsConfig leaves it to the guard to judge a client's certificate, which it must do again later.
func (d *door) tlsConfig() *tls.Config {
	if d.running.TLS.CertFile == "" {
		return nil
	}
	settings := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"h2"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return d.certificate.served.Load(), nil },
	}
	if d.running.TLS.ClientCAFile != "" {
		settings.ClientAuth = tls.RequestClientCert
	}
	return settings
}

func (d *door) use(c *config.Config) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.opened {
		d.config = c
		return nil
	}
	if _, err := policyOf(c, d.running); err != nil {
		return err
	}
	d.config, d.files = c, d.readFiles(c)
	d.fileProblems = append(d.apply(), d.closedFleets()...)
	d.settle()
	return nil
}

// open is strict: a server does not start with files that it cannot use.
func (d *door) open() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.opened, d.files = true, d.readFiles(d.config)
	if problems := d.apply(); len(problems) > 0 {
		return fmt.Errorf("%s: %s", problems[0].Subject, problems[0].Cause)
	}
	d.fileProblems = d.closedFleets()
	d.settle()
	return nil
}

func (d *door) follow(ctx context.Context) {
	var guarding sync.WaitGroup
	defer guarding.Wait()
	if d.guard != nil {
		guarding.Go(func() { d.guard.Run(ctx) })
		guarding.Go(func() { d.keepMemory(ctx) })
	}
	filewatch.Follow(ctx, credentialsInterval, d.refresh)
}

func (d *door) refresh() filewatch.Scan {
	d.mu.Lock()
	defer d.mu.Unlock()
	if files := d.readFiles(d.config); !maps.Equal(files, d.files) {
		d.files = files
		problems := d.apply()
		d.fileProblems = slices.Concat(problems, d.closedFleets())
		if len(problems) == 0 {
			d.logger.Info("xDS credentials reloaded")
		}
	}
	d.settle()
	return filewatch.Scan{Paths: slices.Collect(maps.Keys(d.files))}
}

// settle serves the certificate that suits the time, and brings the problems up to date.
func (d *door) settle() {
	d.problems.Set(struct{}{}, slices.Concat(d.fileProblems, d.certificate.choose(d.running.TLS.CertFile, time.Now())))
}

func (d *door) tokens(c *config.Config) []config.Token {
	if slices.Contains(d.running.Auth.Methods, auth.FileToken) {
		return c.Auth.Tokens
	}
	return nil
}

func (d *door) readFiles(c *config.Config) map[string]fileContent {
	paths := []string{d.running.TLS.CertFile, d.running.TLS.KeyFile, d.running.TLS.ClientCAFile}
	for _, token := range d.tokens(c) {
		paths = append(paths, token.File)
	}
	files := map[string]fileContent{}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return path == "" }) {
		text, err := secretfile.ReadSettled(path, filesize.Certificate, time.Now())
		if before, known := d.files[path]; known && errors.Is(err, filewatch.ErrBeingWritten) {
			files[path] = before
		} else if err != nil {
			files[path] = fileContent{failure: err.Error()}
		} else {
			files[path] = fileContent{data: text}
		}
	}
	return files
}

func (d *door) apply() (problems []catalog.Problem) {
	report := func(subject string, err error, severity catalog.Severity, fix string, paths ...string) {
		cause := err.Error()
		for _, path := range paths {
			if failure := d.files[path].failure; failure != "" {
				cause = failure
			}
		}
		problems = append(problems, catalog.Problem{Subject: subject + " " + paths[0], Source: "config", Cause: cause, Fix: fix, Severity: severity})
	}
	files := d.running.TLS
	if files.CertFile != "" {
		if pair, err := tls.X509KeyPair([]byte(d.files[files.CertFile].data), []byte(d.files[files.KeyFile].data)); err != nil {
			report("xDS certificate", err, catalog.SeverityWarning, "correct it; until then its last good content stays in use", files.CertFile, files.KeyFile)
		} else {
			d.certificate.latest = &pair
		}
	}
	// What a broken file was meant to revoke is not known, so its last content does not stay.
	clientCAs, err := auth.ParseClientCAs([]byte(d.files[files.ClientCAFile].data))
	if err != nil && files.ClientCAFile != "" {
		report("client CA", err, catalog.SeverityError, "correct it; until then no certificate is accepted", files.ClientCAFile)
	}
	policy, err := policyOf(d.config, d.running)
	if err != nil || d.guard == nil {
		// The error was reported when the configuration was taken in.
		return problems
	}
	policy.ClientCAs, policy.Tokens = clientCAs, map[auth.Digest][]auth.Name{}
	for _, token := range d.tokens(d.config) {
		secrets := strings.Fields(d.files[token.File].data)
		if len(secrets) == 0 || slices.ContainsFunc(secrets, isWeakToken) {
			report("token file", fmt.Errorf("want one token on each line, of at least %d ASCII characters", minTokenLength), catalog.SeverityError,
				"correct it, or remove its entry; until then it admits nobody", token.File)
			continue
		}
		for _, secret := range secrets {
			digest := auth.DigestOf(secret)
			policy.Tokens[digest] = append(policy.Tokens[digest], auth.Name{Method: auth.FileToken, Name: token.Name})
		}
	}
	d.guard.SetPolicy(policy)
	return problems
}

func isWeakToken(token string) bool {
	return len(token) < minTokenLength || !xdstoken.IsWord(token)
}

func (d *door) closedFleets() (problems []catalog.Problem) {
	policy, err := policyOf(d.config, d.running)
	for _, g := range d.config.Gateways {
		if err == nil && d.running.Auth.IsOn() && policy.Fleets[g.Name].IsEmpty() {
			problems = append(problems, problem.Error(problem.Gateway(g.Name), "config",
				"no credential may join it",
				auth.HowToAdmit))
		}
	}
	return problems
}
