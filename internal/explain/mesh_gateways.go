package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

// Crossing is the way to a target in another datacenter, through mesh gateways.
type Crossing struct {
	To   string                  `json:"to"`
	Mode catalog.MeshGatewayMode `json:"mode"`
	// Standby says that it is used only once the targets before it have failed.
	Standby bool `json:"standby,omitempty"`
	// Gateways are in the order in which a call meets them: the local ones, if the mode has those, and then the remote ones.
	Gateways []Instance `json:"gateways"`
	// Obstacle says why no call gets across, if the gateways are the reason.
	Obstacle string `json:"obstacle,omitempty"`
}

// addGatewayVerdicts gives a verdict to each mesh gateway that gets traffic. Callers report on the ones that they dial under the
// target's name, and a local gateway on the remote ones under their own. Without reports it does nothing.
func (r *Reports) addGatewayVerdicts(crossings []Crossing) {
	for _, crossing := range crossings {
		r.addVerdicts(crossing.Gateways)
		for i, gateway := range crossing.Gateways {
			if gateway.Envoy == nil || crossing.Mode == catalog.LocalGateway && catalog.ParseServiceName(gateway.Service, "").Datacenter != "" {
				continue
			}
			gateway.Service = crossing.To
			found := r.judge(gateway)
			crossing.Gateways[i].Traffic, crossing.Gateways[i].Envoy = found.Traffic, &found.Verdict
		}
	}
}

// describeCrossings returns sentences, each after a space, on the mesh gateways that calls to some pools go through now.
func describeCrossings(pools []Pool) string {
	var sentences []string
	for _, pool := range pools {
		for _, crossing := range pool.Crossings {
			sentence := fmt.Sprintf(" It reaches %s through mesh gateways, in mode %s.", crossing.To, crossing.Mode)
			if crossing.Obstacle != "" {
				sentence = fmt.Sprintf(" It cannot reach %s: %s.", crossing.To, crossing.Obstacle)
			}
			if !crossing.Standby && !slices.Contains(sentences, sentence) {
				sentences = append(sentences, sentence)
			}
		}
	}
	return strings.Join(sentences, "")
}

// explainGateway words the answer about a name under which mesh or terminating gateways are registered. Nothing has those as an
// upstream, so only their own health counts.
func (ex *explainer) explainGateway(service *merged.Service, pool Pool) {
	ex.answer.Flows = pool.flows()
	ex.answer.Summary = fmt.Sprintf("Service %s is a %s: %s.", service.Name, strings.ReplaceAll(string(service.Gateway), "-", " "), describeServing(pool))
	ex.weigh([]Pool{pool}, nil)
}
