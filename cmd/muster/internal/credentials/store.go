// Package credentials follows the files that say who is who: the certificate of the xDS listeners, the tokens
// and client CAs that proxies are admitted by, and the built-in CA.
package credentials

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/internal/problem"
)

// pollInterval is the longest time between two readings of the files.
const pollInterval = 500 * time.Millisecond

// Store keeps the certificate of the xDS listeners, and the policy on who may connect, in step with the
// configuration and its files. It reads nothing until it is opened, since proxies may share the configuration.
type Store struct {
	logger   *zap.Logger
	problems *problem.Log[struct{}]
	// running is the configuration that the server was started with.
	running *config.Config
	// authenticator is nil where nothing is asked of clients.
	authenticator *auth.Authenticator
	keeper        *statefile.Keeper[auth.State]
	certificate   serverCertificate

	mu     sync.Mutex
	config *config.Config
	// policy is that of config, without what the files hold.
	policy *auth.Policy
	// files are as they were last read. The map is nil until the store is opened.
	files map[string]filewatch.File
	// fileProblems are what was wrong with them.
	fileProblems []catalog.Problem
}

// NewStore returns a store that asks those of the sources which can check credentials.
func NewStore(c *config.Config, sources []catalog.Source, logger *zap.Logger) *Store {
	s := &Store{logger: logger, problems: problem.NewLog[struct{}](logger), running: c, config: c}
	s.keeper = statefile.NewKeeper(stateIn(c.Outages().StateDir), logger)
	settings := auth.Options{Methods: c.Auth.Methods, Audience: c.Auth.Audience, Interval: c.Auth.RecheckInterval, Changed: s.keeper.Changed}
	for _, source := range sources {
		switch source := source.(type) {
		case auth.Consul:
			settings.Consul = source
		case auth.Nomad:
			settings.Nomad = source
		}
	}
	if c.Auth.IsOn() || len(c.Auth.Methods) == 0 && settings.Consul != nil {
		s.authenticator = auth.NewAuthenticator(settings)
	}
	return s
}

// Auth returns the xDS server's option, which is nil where nothing is asked of clients.
func (s *Store) Auth() *options.Auth { return options.AuthOf(s.authenticator) }

// TLS returns the xDS server's option, which is nil for plain text. The handshake takes any certificate
// of a client: the authenticator checks it, and does so again when the CAs change.
func (s *Store) TLS() *tls.Config {
	if s.running.TLS.CertFile == "" {
		return nil
	}
	settings := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate.served.Load(), nil },
	}
	if s.running.TLS.ClientCAFile != "" {
		settings.ClientAuth = tls.RequestClientCert
	}
	return settings
}

// Open reads the files for the first time. A server does not start with one that it cannot use.
func (s *Store) Open() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.load(s.config); err != nil {
		return err
	}
	if len(s.fileProblems) > 0 {
		return fmt.Errorf("%s: %s", s.fileProblems[0].Subject, s.fileProblems[0].Cause)
	}
	s.report()
	// The authenticator must have what was saved before the first client comes.
	if s.savesState() {
		if state := s.keeper.Load(); state != nil {
			s.authenticator.Restore(state)
		}
	}
	return nil
}

// Reload takes in a new configuration, or returns an error and keeps the old one.
func (s *Store) Reload(c *config.Config) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files == nil {
		s.config = c
		return nil
	}
	err := s.load(c)
	s.report()
	return err
}

// Run follows the files, and has credentials checked again and saved, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	if s.authenticator != nil {
		running.Go(func() { s.authenticator.Run(ctx) })
	}
	if s.savesState() {
		running.Go(func() { s.keeper.Run(ctx, s.authenticator.State) })
	}
	filewatch.Follow(ctx, pollInterval, s.scan)
}

// Problems lists what is wrong with the files, and with saving the state.
func (s *Store) Problems() []catalog.Problem { return append(s.problems.All(), s.keeper.Problems()...) }

// load takes a configuration and its files into use.
func (s *Store) load(c *config.Config) error {
	policy, err := policyOf(c, s.running)
	if err == nil {
		s.config, s.policy = c, policy
		s.readFiles()
		s.useFiles()
	}
	return err
}

func (s *Store) scan() filewatch.Scan {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed, unsettled := s.readFiles()
	if changed {
		s.useFiles()
		if len(s.fileProblems) == 0 {
			s.logger.Info("xDS credentials reloaded")
		}
	}
	s.report()
	return filewatch.Scan{Paths: slices.Collect(maps.Keys(s.files)), Unsettled: unsettled}
}

// report serves the certificate that suits the time, and brings the problems up to date.
func (s *Store) report() {
	s.problems.Set(struct{}{}, slices.Concat(s.fileProblems, s.closedFleets(), s.certificate.choose(s.running.TLS.CertFile, time.Now())))
}

// tokens returns the configured tokens, if the server takes any.
func (s *Store) tokens() []config.Token {
	if slices.Contains(s.running.Auth.Methods, auth.FileToken) {
		return s.config.Auth.Tokens
	}
	return nil
}

// readFiles reads each file again. One that is being written, or has only just gone,
// keeps its last: a step of a save must not end proxies' streams.
func (s *Store) readFiles() (changed, unsettled bool) {
	paths := []string{s.running.TLS.CertFile, s.running.TLS.KeyFile, s.running.TLS.ClientCAFile}
	for _, token := range s.tokens() {
		paths = append(paths, token.File)
	}
	before, now := s.files, time.Now()
	s.files = map[string]filewatch.File{}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return path == "" }) {
		text, err := secretfile.ReadSettled(path, filesize.Certificate, now)
		file, known := before[path]
		if !known {
			file.Err = err // It has no last content to keep.
		}
		differs, saving := file.Update([]byte(text), err, now)
		s.files[path] = file
		changed, unsettled = changed || differs, unsettled || saving
	}
	return changed, unsettled
}

// useFiles parses the files, and gives the authenticator the policy with their content.
func (s *Store) useFiles() {
	s.fileProblems = nil
	paths := s.running.TLS
	if paths.CertFile != "" {
		pair, err := tls.X509KeyPair(s.files[paths.CertFile].Data, s.files[paths.KeyFile].Data)
		if err == nil {
			s.certificate.latest = &pair
		} else {
			const fix = "correct it; until then its last good content stays in use"
			s.addProblem("xDS certificate", err, catalog.SeverityWarning, fix, paths.CertFile, paths.KeyFile)
		}
	}
	// What a broken file was meant to revoke is not known, so its last content does not stay.
	clientCAs, err := auth.ParseClientCAs(s.files[paths.ClientCAFile].Data)
	if err != nil && paths.ClientCAFile != "" {
		s.addProblem("client CA", err, catalog.SeverityError, "correct it; until then no certificate is accepted", paths.ClientCAFile)
	}
	if s.authenticator != nil {
		policy := *s.policy
		policy.ClientCAs, policy.Tokens = clientCAs, s.parseTokens()
		s.authenticator.SetPolicy(&policy)
	}
}

func (s *Store) parseTokens() map[auth.Digest][]auth.Name {
	names := map[auth.Digest][]auth.Name{}
	for _, token := range s.tokens() {
		secrets := strings.Fields(string(s.files[token.File].Data))
		if len(secrets) == 0 || slices.ContainsFunc(secrets, auth.IsWeakToken) {
			err := fmt.Errorf("want one token on each line, of at least %d ASCII characters", auth.MinTokenLength)
			s.addProblem("token file", err, catalog.SeverityError, "correct it, or remove its entry; until then it admits nobody", token.File)
			continue
		}
		for _, secret := range secrets {
			digest := auth.DigestOf(secret)
			names[digest] = append(names[digest], auth.Name{Method: auth.FileToken, Name: token.Name})
		}
	}
	return names
}

// addProblem reports that the content of some files is of no use. If one could not be read, that is the cause.
func (s *Store) addProblem(kind string, err error, severity catalog.Severity, fix string, paths ...string) {
	for _, path := range paths {
		err = cmp.Or(s.files[path].Err, err)
	}
	p := catalog.Problem{Subject: kind + " " + paths[0], Source: "config", Cause: err.Error(), Fix: fix, Severity: severity}
	s.fileProblems = append(s.fileProblems, p)
}

// closedFleets reports the fleets that no credential may join.
func (s *Store) closedFleets() (problems []catalog.Problem) {
	for _, g := range s.config.Gateways {
		if s.running.Auth.IsOn() && s.policy.Fleets[g.Name].IsEmpty() {
			problems = append(problems, problem.Error(problem.Gateway(g.Name), "config", "no credential may join it", auth.HowToAdmit))
		}
	}
	return problems
}

// stateIn returns the file in which a server saves what the catalogs have said of credentials,
// so that it can admit the same proxies after a restart during their outage.
func stateIn(stateDir string) statefile.File[auth.State] {
	return statefile.File[auth.State]{Path: filepath.Join(stateDir, "credentials.state"), Version: 1}
}

func (s *Store) savesState() bool {
	return s.authenticator != nil && s.running.Outages().StateDir != ""
}
