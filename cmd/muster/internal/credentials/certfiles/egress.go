package certfiles

import (
	"errors"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/model/fleet"
)

// ReadEgress reads the authorities that verify each egress which speaks TLS, and forgets all other files. They are by its name.
func (m *Memory) ReadEgress(all []config.Egress, now time.Time) (map[string]fleet.File, Reading) {
	r, authorities := m.newReader(now), map[string]fleet.File{}
	for _, egress := range all {
		if !egress.UsesTLS() {
			continue
		}
		authorities[egress.Name] = r.upstreamCA(egress.CAFile)
		if authorities[egress.Name].Content == "" && egress.CAFile == "" {
			r.report(catalog.SeverityError, "egress "+egress.Name, errors.New("this server's system has no trusted roots to verify it with"),
				"give it a ca_file; until then connections to it fail")
		}
	}
	*m = r.after
	return authorities, r.Reading
}
