package server

import (
	"reflect"
	"time"

	"github.com/muster/muster/cmd/muster/internal/credentials/certfiles"
	"github.com/muster/muster/internal/model/mesh"
)

// liveSidecars are the settings of sidecars, with what the CA files of their egress hold.
type liveSidecars struct {
	files certfiles.Memory
	// current is nil for the defaults. It is replaced only by settings that differ, since a new pointer has every proxy planned again.
	current *mesh.Sidecars
}

// read takes in the settings and reads their files.
func (l *liveSidecars) read(s settings, now time.Time) certfiles.Reading {
	authorities, reading := l.files.ReadEgress(s.config.Sidecars.Egress, now)
	next := &mesh.Sidecars{AccessLog: s.sidecars.AccessLog, Egress: map[string]*mesh.Egress{}}
	for name, egress := range s.sidecars.Egress {
		complete := *egress
		complete.CA = authorities[name]
		next.Egress[name] = &complete
	}
	if next.AccessLog.Format == "" && len(next.Egress) == 0 {
		next = nil
	}
	if !reflect.DeepEqual(next, l.current) {
		l.current = next
	}
	return reading
}
