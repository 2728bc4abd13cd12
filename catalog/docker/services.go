package docker

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/problem"
)

// group joins instances into services, by name. It sorts the instances, oldest first.
//
// Different containers can come to one name, as web_1 and web-1 do. The oldest keeps it, and the others get a suffix, so
// that none is sent another's requests.
func group(instances []catalog.Instance) map[string]catalog.Service {
	slices.SortFunc(instances, func(a, b catalog.Instance) int {
		return cmp.Or(cmp.Compare(a.Sequence, b.Sequence), cmp.Compare(a.Node.Name, b.Node.Name), cmp.Compare(a.ID, b.ID))
	})
	services, owners := map[string]catalog.Service{}, map[string]string{}
	for _, instance := range instances {
		wanted, replicaOf := instance.Container.Service, instance.Container.ReplicaOf
		owners[wanted] = cmp.Or(owners[wanted], replicaOf)
		name := wanted
		if replicaOf != "" && replicaOf != owners[wanted] {
			sum := sha256.Sum256([]byte(replicaOf))
			name = fmt.Sprintf("%s-%x", wanted, sum[:3])
		}
		service := services[name]
		service.Name, service.Instances = catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: name}, append(service.Instances, instance)
		if name != wanted {
			service.Problems = []catalog.Problem{problem.Warning(problem.Service(service.Name), sourceName,
				fmt.Sprintf("%s and the older %s both give the name %s, so it has a suffix", replicaOf, owners[wanted], wanted),
				"rename one, or name its service with the label "+serviceLabel)}
		}
		services[name] = service
	}
	for _, service := range services {
		excludeNamesakes(service.Instances)
	}
	return services
}

// excludeNamesakes keeps traffic from the containers that have no label of Muster's, and share only their name with one that
// has such labels on another engine. Native routes are for all instances of a service, and would expose them.
func excludeNamesakes(instances []catalog.Instance) {
	asking := map[string]bool{}
	for _, instance := range instances {
		if slices.ContainsFunc(instance.Tags, nativetags.IsNative) {
			asking[instance.Node.Name] = true
		}
	}
	for i, instance := range instances {
		if len(asking) > 0 && !asking[instance.Node.Name] && instance.Container.ReplicaOf != "" {
			excluded := *instance.Container
			excluded.Unreachable = "the container has no muster.* label, though one of the same name on another engine has"
			instances[i].Container = &excluded
		}
	}
}
