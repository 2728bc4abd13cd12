package merged

import "github.com/muster/muster/internal/model/routing"

// Backend is one service's part of a pool that another tool's tags define.
type Backend struct {
	// Fleet is the one that read the tags. Each reads them with settings of its own.
	Fleet string
	routing.Backend
	// Meshed says that some of it is dialled through sidecars.
	Meshed    bool
	Endpoints []Endpoint
}

// Middleware is a middleware that a service's tags define, as one fleet reads them.
type Middleware struct {
	Fleet string
	routing.Middleware
}
