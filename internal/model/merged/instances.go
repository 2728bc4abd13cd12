package merged

import "slices"

// Instances returns one endpoint for each instance, as it is best shown to people. That is the service's own, unless
// only another tool's tags give the instance a port or traffic: then it is the one in their backend.
func (s *Service) Instances() []Endpoint {
	if len(s.Backends) == 0 {
		return s.Endpoints
	}
	type key struct{ source, node, id string }
	instances, index := slices.Clone(s.Endpoints), map[key]int{}
	for i, e := range instances {
		index[key{e.Source, e.Node, e.ID}] = i
	}
	for _, backend := range s.Backends {
		for _, e := range backend.Endpoints {
			i, known := index[key{e.Source, e.Node, e.ID}]
			switch {
			case !known:
				index[key{e.Source, e.Node, e.ID}], instances = len(instances), append(instances, e)
			case !instances[i].Serving() && (e.Serving() || instances[i].Address.Port == 0):
				instances[i] = e
			}
		}
	}
	return instances
}
