package translate

import (
	"fmt"
	"hash/fnv"

	"github.com/muster/muster/internal/model/routing"
)

// VariantOf returns the part of a cluster's name that stands for its settings, or "" for the defaults.
// It is a hash of their content, so that no cluster is renamed when another goes.
//
// A renamed cluster drains, so the text that is hashed must stay the same from release to release.
// Append a new field to it only where that field is set.
func VariantOf(u routing.Upstream) string {
	if u == (routing.Upstream{}) {
		return ""
	}
	hash := fnv.New64a()
	write := func(format string, fields ...any) { _, _ = fmt.Fprintf(hash, format, fields...) }
	write("{%s {%t %t %s} ", u.Protocol, u.TLS.Enabled, u.TLS.SkipVerify, u.TLS.ServerName)
	write("%t %d %d %s ", u.HostIsAddress, u.ProxyProtocol, u.Balance, u.ConnectTimeout)
	write("{%d %d %d} ", u.Limits.Connections, u.Limits.PendingRequests, u.Limits.Requests)
	write("{%d %d %t %s} ", u.Ejection.Consecutive, u.Ejection.Percent, u.Ejection.NetworkOnly, u.Ejection.For)
	c := u.Check
	write("{%s %s %s %s %t %d ", c.Type, c.Path, c.Interval, c.Timeout, c.Elsewhere, c.TLS)
	write("%s %s %s %d %t}}", c.Host, c.Method, c.Headers, c.Status, c.AcceptRedirects)
	return fmt.Sprintf("%012x", hash.Sum64()>>16)
}
