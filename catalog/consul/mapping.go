package consul

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-bexpr"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/problem"
)

const kindConnectProxy = "connect-proxy"

// agentHeartbeatCheck says whether a node's agent answers the others. It says nothing of the node's services.
const agentHeartbeatCheck = "serfHealth"

// nomadServiceID is how Nomad names what it registers for an allocation.
var nomadServiceID = regexp.MustCompile(`^_nomad-task-([0-9a-f-]{36})-`)

// owner returns the service that a registration belongs to: a sidecar belongs to its destination, and a gateway to its
// own name. An unknown kind belongs to none, nor does anything of another namespace or partition.
func owner(service *wireService) (name string, ok bool) {
	if service.foreign() != "" {
		return "", false
	}
	if service.Kind == kindConnectProxy && service.Proxy != nil {
		return service.Proxy.DestinationServiceName, true
	}
	return service.Service, service.Kind == "" || service.gatewayKind() != ""
}

func serviceName(name string) catalog.ServiceName {
	return catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: name}
}

// mapService maps all the instances and proxies of a service. It sorts the entries.
func (c centralConfig) mapService(name catalog.ServiceName, entries []*wireEntry) catalog.Service {
	slices.SortFunc(entries, func(a, b *wireEntry) int {
		return cmp.Or(cmp.Compare(a.Node.Node, b.Node.Node), cmp.Compare(a.Service.ID, b.Service.ID))
	})
	service := catalog.Service{Name: name}
	for _, entry := range entries {
		r := &registration{centralConfig: c, entry: entry, siblings: entries, service: &service}
		switch {
		case entry.Service.Kind == kindConnectProxy:
			service.Proxies = append(service.Proxies, withLoopbackOf(entry.Node, r.proxy()))
		case entry.Service.gatewayKind() != "":
			service.Proxies = append(service.Proxies, r.gateway())
		default:
			instance := r.instance()
			instance.ConnectNative = entry.Service.Connect.Native
			instance.NoPassingCheck = !slices.ContainsFunc(entry.Checks, func(check wireCheck) bool {
				return check.ServiceID != "" && check.Status == string(catalog.Passing)
			})
			service.Instances = append(service.Instances, instance)
		}
	}
	c.addLinks(&service)
	return service
}

// registration maps one entry, and adds what it cannot map to the service's problems.
type registration struct {
	centralConfig
	entry   *wireEntry
	service *catalog.Service
	// siblings are all the service's entries, sorted by node and ID.
	siblings []*wireEntry
}

func (r *registration) subject() catalog.Subject {
	return problem.Registration(r.service.Name, "registration "+r.entry.Service.ID+" on "+r.entry.Node.Node, "")
}

func (r *registration) instance() catalog.Instance {
	service := &r.entry.Service
	instance := catalog.Instance{
		ID:         service.ID,
		Node:       mapNode(r.entry.Node),
		Address:    catalog.Address{Host: service.Address, Port: r.port(service.Port)},
		Tags:       service.Tags,
		Subsets:    r.subsetsOfEntry(),
		Conditions: mapChecks(r.entry.Checks),
		Sequence:   service.CreateIndex,
	}
	instance.Node.Zone = cmp.Or(service.Locality.Zone, instance.Node.Zone)
	if match := nomadServiceID.FindStringSubmatch(service.ID); match != nil {
		instance.Allocation = match[1]
	}
	if len(service.TaggedAddresses) > 0 {
		instance.TaggedAddresses = map[string]catalog.Address{}
		for tag, pair := range service.TaggedAddresses {
			instance.TaggedAddresses[tag] = catalog.Address{Host: pair.Address, Port: r.port(pair.Port)}
		}
	}
	// Consul fills in 1 and 1, so those do not count as a choice.
	if w := service.Weights; w != nil && w.Passing > 0 && *w != (api.AgentWeights{Passing: 1, Warning: 1}) {
		instance.Weights = &catalog.Weights{Passing: clampWeight(w.Passing), Warning: clampWeight(w.Warning)}
	}
	return instance
}

// port converts a port. It reports one that is out of range, and returns 0 for it.
func (r *registration) port(number int) uint16 {
	if number < 0 || number > math.MaxUint16 {
		r.service.Problems = append(r.service.Problems, problem.Error(r.subject(), "",
			fmt.Sprintf("port %d is out of range", number), "register a port from 1 to 65535; until then it counts as 0"))
		return 0
	}
	return uint16(number)
}

func clampWeight(weight int) uint16 {
	return uint16(min(max(weight, 0), math.MaxUint16)) //nolint:gosec // It is clamped.
}

func mapNode(node wireNode) catalog.Node {
	return catalog.Node{Name: node.Node, Address: node.Address, Datacenter: node.Datacenter, TaggedAddresses: node.TaggedAddresses, Meta: node.Meta, Zone: node.Locality.Zone}
}

// mapChecks returns a condition for each check that does not pass.
func mapChecks(checks []wireCheck) (conditions []catalog.Condition) {
	for _, check := range checks {
		condition := catalog.Condition{Health: catalog.Critical}
		switch {
		case check.Status == string(catalog.Passing):
			continue
		case check.CheckID == "_node_maintenance":
			condition = catalog.Condition{Health: catalog.Maintenance, Reason: "its node is in maintenance"}
		case strings.HasPrefix(check.CheckID, "_service_maintenance:"):
			condition = catalog.Condition{Health: catalog.Maintenance, Reason: "it is in maintenance"}
		default:
			if check.Status == string(catalog.Warning) {
				condition.Health = catalog.Warning
			}
			condition.Reason = fmt.Sprintf("check %q is %s", cmp.Or(check.Name, check.CheckID), condition.Health)
			// A sidecar's alias check also mirrors maintenance and the node's state, but the instance
			// and the proxy each carry those themselves.
			if condition.Health == catalog.Critical {
				condition.Output = remote.CheckOutput(check.Output.start)
			}
			condition.OwnCheck = check.ServiceID != ""
			if !condition.OwnCheck {
				condition.Reason = "node " + condition.Reason
			}
			condition.Unseen = check.CheckID == agentHeartbeatCheck && condition.Health == catalog.Critical
		}
		conditions = append(conditions, condition)
	}
	slices.SortFunc(conditions, func(a, b catalog.Condition) int { return cmp.Compare(a.Reason, b.Reason) })
	return conditions
}

// maxFilterSteps bounds the parser, whose work doubles with each level of parentheses.
const maxFilterSteps = 1_000_000

// centralConfig is what the configuration entries add to registrations. The zero value adds nothing.
type centralConfig struct {
	entries entries
	// subsets are by service, and sorted by name.
	subsets map[string][]subset
	links   gatewayLinks
}

// subset is one subset of a service-resolver.
type subset struct {
	name        string
	onlyPassing bool
	// filter is nil for all instances. With an error there are none.
	filter *bexpr.Evaluator
	err    error
}

func newCentralConfig(all entries) centralConfig {
	c := centralConfig{entries: all, subsets: map[string][]subset{}, links: linksOf(all)}
	for key, entry := range all {
		if key.kind != api.ServiceResolver {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(entry.Subsets)) {
			s := subset{name: name, onlyPassing: entry.Subsets[name].OnlyPassing}
			if filter := entry.Subsets[name].Filter; filter != "" {
				s.filter, s.err = bexpr.CreateEvaluator(filter, bexpr.WithMaxExpressions(maxFilterSteps))
			}
			c.subsets[key.name] = append(c.subsets[key.name], s)
		}
	}
	return c
}

// subsetsOfEntry names the subsets that the registration itself is in. Where it has a proxy, that one's result counts.
func (r *registration) subsetsOfEntry() (names []string) {
	for _, s := range r.subsets[r.service.Name.Name] {
		switch member, err := s.contains(r.entry); {
		case r.entry.inEverySubset:
			names = append(names, s.name)
		case err != nil:
			reporter{catalog.Subject{Kind: catalog.SubjectKind(api.ServiceResolver), Name: r.service.Name.Name}, &r.service.Problems}.problem(
				fmt.Sprintf("the filter of subset %s cannot be applied: %.200v", s.name, err),
				"correct the filter; until then the subset lacks the instances that it fails on")
		case member:
			names = append(names, s.name)
		}
	}
	return names
}

// contains reports whether an entry is in the subset.
func (s subset) contains(entry *wireEntry) (member bool, err error) {
	if s.onlyPassing && slices.ContainsFunc(entry.Checks, func(check wireCheck) bool { return check.Status != api.HealthPassing }) {
		return false, nil
	}
	if s.filter == nil {
		return s.err == nil, s.err
	}
	// The library panics on some pairs of operator and type, such as "is empty" on a number.
	defer func() {
		if cause := recover(); cause != nil {
			member, err = false, fmt.Errorf("%v", cause)
		}
	}()
	return s.filter.Evaluate(entry)
}
