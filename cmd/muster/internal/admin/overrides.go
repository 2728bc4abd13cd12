package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/problem"
)

const (
	overridesPath = "/api/v1/overrides"
	maxReason     = 200
	maxName       = 512
	maxDuration   = 366 * 24 * time.Hour
)

// Override is a drain or a freeze that is in force.
type Override struct {
	override.Override
	AgeSeconds float64 `json:"age_seconds"`
	// Replicas is set only in a [MergedStatus], and lists those that have it.
	Replicas []string `json:"replicas,omitempty"`
}

// OverrideOf adds its age to an override.
func OverrideOf(o override.Override) Override {
	return Override{Override: o, AgeSeconds: max(time.Since(o.Since), 0).Round(time.Millisecond).Seconds()}
}

// OverrideRequest asks for an override, or for its end.
type OverrideRequest struct {
	override.Target
	// ID is for a freeze. A client gives all replicas the same.
	ID, Reason string
	// For is 0 for an override that lasts until it is undone.
	For         time.Duration
	Force, Undo bool
	// DryRun only says whether a drain would be refused.
	DryRun bool
	// Caller is the client's address. The server sets it.
	Caller string
}

// Check finds what is wrong with a request, whatever the catalog has.
func (r OverrideRequest) Check() error {
	switch {
	case r.Kind == override.Drain && !r.IsValid():
		return errors.New("name what to drain, with --instance or --node")
	case !r.IsValid():
		return errors.New("the kind is neither a drain nor a freeze of everything")
	case max(len(r.Instance), len(r.Node), len(r.ID)) > maxName || !utf8.ValidString(r.Instance+" "+r.Node+" "+r.ID):
		return fmt.Errorf("a name must be UTF-8, of at most %d bytes", maxName)
	case utf8.RuneCountInString(r.Reason) > maxReason || !utf8.ValidString(r.Reason):
		return fmt.Errorf("--reason must be UTF-8, of at most %d characters", maxReason)
	case r.For != 0 && r.For < time.Second || r.For > maxDuration:
		return errors.New("--for must be from 1s to a year")
	case r.Undo && (r.For != 0 || r.Force):
		return errors.New("--undo takes neither --for nor --force")
	}
	return nil
}

func (r OverrideRequest) query() url.Values {
	return url.Values{
		"kind": {string(r.Kind)}, "instance": {r.Instance}, "node": {r.Node}, "id": {r.ID}, "reason": {r.Reason}, "for": {r.For.String()},
		"force": {strconv.FormatBool(r.Force)}, "undo": {strconv.FormatBool(r.Undo)}, "dry_run": {strconv.FormatBool(r.DryRun)},
	}
}

// overrideRequestOf reads a query. It refuses an unknown parameter: a misspelt "instance" would drain the whole node.
func overrideRequestOf(rawQuery string) (r OverrideRequest, err error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return r, err
	}
	texts := map[string]*string{"kind": (*string)(&r.Kind), "instance": &r.Instance, "node": &r.Node, "id": &r.ID, "reason": &r.Reason}
	switches := map[string]*bool{"force": &r.Force, "undo": &r.Undo, "dry_run": &r.DryRun}
	for name := range query {
		switch value := query.Get(name); {
		case texts[name] != nil:
			*texts[name] = value
		case switches[name] != nil:
			*switches[name], err = strconv.ParseBool(value)
		case name == "for":
			r.For, err = time.ParseDuration(value)
		default:
			err = errors.New("there is none of that name")
		}
		if err != nil {
			return r, fmt.Errorf("parameter %.40q: %w", name, err)
		}
	}
	return r, r.Check()
}

// OverrideResult is what one server has done about a request.
type OverrideResult struct {
	// Refusal says why it has done nothing, if that is so.
	Refusal string `json:"refusal,omitempty"`
	// Overrides are those that are now in force, or after an undo those that have ended.
	Overrides []override.Override `json:"overrides"`
	// Instances names those that a drain takes out.
	Instances []string `json:"instances,omitempty"`
	// Shared says that other replicas find it in the store, and ShareError why they do not, if there is a store.
	Shared     bool   `json:"shared"`
	ShareError string `json:"share_error,omitempty"`
	// Notes are further sentences for the operator.
	Notes []string `json:"notes,omitempty"`
}

// Steer asks for an override, or for its end.
func (c *Client) Steer(ctx context.Context, request OverrideRequest) (OverrideResult, error) {
	return call[OverrideResult](ctx, c, http.MethodPost, overridesPath, request.query())
}

// serveOverrides returns the handler that changes where traffic goes.
func serveOverrides(o Options) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request, err := overrideRequestOf(r.URL.RawQuery)
		switch {
		case r.Header.Get("Origin") != "" || r.Header.Get(clientHeader) == "":
			errorReply(http.StatusForbidden, "a web page may not steer traffic, and any other client must send the header %s: 1", clientHeader).write(w)
		case o.Token == nil && !isFromThisMachine(r):
			errorReply(http.StatusForbidden, "a server with no --admin-token-file takes overrides only from its own machine").write(w)
		case err != nil:
			errorReply(http.StatusBadRequest, "%v", err).write(w)
		default:
			request.Caller = r.RemoteAddr
			replyOf(http.StatusOK, o.Steer(r.Context(), request)).write(w)
		}
	}
}

// isFromThisMachine reports whether a request came by loopback or a socket file, and shows no sign of a proxy.
func isFromThisMachine(r *http.Request) bool {
	if r.Header.Get("X-Forwarded-For") != "" || r.Header.Get("Forwarded") != "" {
		return false
	}
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		return local != nil && local.Network() == "unix"
	}
	return peer.Addr().Unmap().IsLoopback()
}

// allowReaders serves the requests that only read, and have the read-only token, by open. It leaves the others to guarded.
func allowReaders(open, guarded http.Handler, source secretfile.TokenSource) http.Handler {
	if source == nil {
		return guarded
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		switch wanted, err := source(); {
		case err != nil || !strings.EqualFold(scheme, "Bearer") || !sameSecret(strings.TrimSpace(given), wanted):
			guarded.ServeHTTP(w, r)
		case r.Method == http.MethodGet || r.Method == http.MethodHead:
			open.ServeHTTP(w, r)
		default:
			errorReply(http.StatusForbidden, "that token only reads: pass the server's own --admin-token-file").write(w)
		}
	})
}

// mergeOverrides lists each replica's overrides and waiting changes once, and reports the overrides that some lack.
func (m *MergedStatus) mergeOverrides(statuses []Answer[Status]) {
	for _, answer := range statuses {
		for _, o := range answer.Value.Overrides {
			i := slices.IndexFunc(m.Overrides, func(known Override) bool { return known.Target == o.Target })
			if i < 0 {
				i, m.Overrides = len(m.Overrides), append(m.Overrides, o)
			}
			m.Overrides[i].Replicas = append(m.Overrides[i].Replicas, answer.Address.String())
		}
		m.Waiting = append(m.Waiting, answer.Value.Waiting...)
	}
	slices.SortFunc(m.Waiting, override.Waiting.Compare)
	m.Waiting = slices.Compact(m.Waiting)
	all := lists.Map(statuses, func(answer Answer[Status]) string { return answer.Address.String() })
	for _, o := range m.Overrides {
		if lacking := lists.Filter(all, func(replica string) bool { return !slices.Contains(o.Replicas, replica) }); len(lacking) > 0 {
			m.Problems = append(m.Problems, ReplicaProblem{Problem: problem.Error(catalog.Subject{Kind: "overrides"}, replicasSource,
				fmt.Sprintf("the %s of %s is not in force on %s", o.Kind, o.Subject(), strings.Join(lacking, ", ")),
				"repeat the command, or its --undo, with all replicas in --admin-addr; or give them one --store")})
		}
	}
}
