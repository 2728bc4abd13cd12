package resource

// Place is where a proxy runs. Either name may be empty.
type Place struct{ Node, Zone string }

// ByPlace has the forms that an assignment takes for the proxies on some nodes, and in some zones. Each is encoded when the
// first of those proxies needs it, and then shared. The functions are safe for concurrent use.
type ByPlace struct {
	Nodes, Zones map[string]func() *Resource
}

// At returns the form of a resource for one proxy. r may be nil. It asks for the proxy's place only if that matters.
func (r *Resource) At(place func() Place) *Resource {
	if r == nil || r.ByPlace == nil {
		return r
	}
	at := place()
	if form := r.ByPlace.Nodes[at.Node]; form != nil {
		return form()
	}
	if form := r.ByPlace.Zones[at.Zone]; form != nil {
		return form()
	}
	return r
}
