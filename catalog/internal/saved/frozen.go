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
	// Narrowed has, oldest first, the later registrations of a service that narrowed access to it.
	Narrowed map[catalog.ServiceName][]Registrations
}

// Registrations are the parts of one service, by the name of their source and their own.
type Registrations map[string]map[catalog.ServiceName]*catalog.Service

// FrozenSource is one source's part of that.
type FrozenSource struct {
	Services map[catalog.ServiceName]*catalog.Service
	Traffic  *mesh.Traffic
}

// FrozenIn returns the file in a state folder. It is of use only to the freeze whose ID it has.
func FrozenIn(folder string) statefile.File[Frozen] {
	return statefile.File[Frozen]{Path: filepath.Join(folder, "frozen-catalog.state"), Version: 1}
}
