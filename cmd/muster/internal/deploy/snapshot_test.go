package deploy

import (
	"fmt"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/preview"
)

func service(name string, instances ...catalog.Instance) catalog.Service {
	return catalog.Service{Name: catalog.ServiceName{Name: name}, Instances: instances}
}

func describe(s snapshot) (text string) {
	for _, service := range s.update.Services {
		text += fmt.Sprintf("%s with %d proxies:", service.Name, len(service.Proxies))
		for _, instance := range service.Instances {
			text += fmt.Sprintf(" %s@%d", instance.ID, instance.Sequence)
		}
		text += "; "
	}
	return text
}

func TestADeployKeepsSeniorityAndLeavesTheLiveCatalogAlone(t *testing.T) {
	web := service("web", catalog.Instance{ID: "old", Sequence: 3}, catalog.Instance{ID: "other", Sequence: 9})
	web.Proxies = []catalog.Proxy{{For: "old"}, {For: "other"}}
	live := snapshot{update: catalog.Update{Services: []catalog.Service{web, service("gone", catalog.Instance{ID: "old", Sequence: 5})}}}
	changes := []preview.Change{{
		Services: []catalog.Service{service("web", catalog.Instance{ID: "new"}), service("api", catalog.Instance{ID: "first"})},
		Withdraw: preview.Withdrawing(func(_ catalog.ServiceName, instance catalog.Instance) bool { return instance.ID == "old" }),
	}}
	for _, step := range []struct{ got, want string }{
		{describe(live.with(changes)), "web with 1 proxies: other@9 new@3; api with 0 proxies: first@10; "},
		{describe(live.without(changes)), "web with 1 proxies: other@9; "},
		{describe(live), "web with 2 proxies: old@3 other@9; gone with 0 proxies: old@5; "},
	} {
		if step.got != step.want {
			t.Errorf("got %q, want %q", step.got, step.want)
		}
	}
}
