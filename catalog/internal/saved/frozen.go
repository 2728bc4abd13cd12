package saved

import (
	"path/filepath"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/model/mesh"
)

// Frozen is what the sources had reported when a freeze began.
type Frozen struct {
	// ID is that of the freeze.
	ID      string
	TakenAt time.Time
	// Sources are by name, and lack those that have had no content yet.
	Sources map[string]*FrozenSource
	// Vacant are the services that had just lost their last registration, and only kept their routes' places.
	Vacant map[catalog.ServiceName]bool
}

// FrozenSource is one source's part of that.
type FrozenSource struct {
	Services map[catalog.ServiceName]*catalog.Service
	Traffic  *mesh.Traffic
	// Narrowed has the later registrations whose narrower access rules are in force. Those stay if their route is then removed.
	Narrowed map[catalog.ServiceName]*catalog.Service
}

// FrozenIn returns the file in a state folder. It exists only during a freeze.
func FrozenIn(folder string) statefile.File[Frozen] {
	return statefile.File[Frozen]{Path: filepath.Join(folder, "frozen-catalog.state"), Version: 1}
}
