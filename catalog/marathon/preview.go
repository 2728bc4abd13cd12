package marathon

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/preview"
)

// firstServicePort is the first service port that Marathon assigns.
const firstServicePort = 10000

func init() { preview.Marathon = previewApps }

func previewApps(definition []byte, live []catalog.Service, forceHost bool) (change preview.Change, err error) {
	apps, err := appsIn(definition, "/")
	if err != nil {
		return change, err
	}
	defined := func(service catalog.Service) bool {
		return service.App != nil && slices.ContainsFunc(apps, func(app *wireApp) bool { return app.ID == service.App.ID })
	}
	change.Withdraw = func(service catalog.Service) (catalog.Service, bool) { return service, !defined(service) }
	ports := servicePortsOf(live)
	for _, app := range apps {
		app.simulateDeploy(ports)
	}
	for _, service := range (mapper{forceHost: forceHost}).services(apps) {
		if i := slices.IndexFunc(live, func(other catalog.Service) bool { return other.Name == service.Name && !defined(other) }); i >= 0 {
			change.Problems = append(change.Problems, catalog.Problem{
				Subject: "app " + service.App.ID,
				Cause:   fmt.Sprintf("the name %s belongs to app %s", service.Name.Name, live[i].App.ID),
				Fix:     "rename one of them; otherwise one gets a suffix to its name",
			})
			continue
		}
		for i := range service.Instances {
			service.Instances[i].Conditions = nil
		}
		change.Services = append(change.Services, service)
	}
	return change, nil
}

// appsIn reads an app, a list of them, a group, or an answer of /v2/apps.
func appsIn(definition []byte, parent string) (apps []*wireApp, err error) {
	var group struct {
		ID                 string
		App                json.RawMessage
		Apps, Groups, Pods []json.RawMessage
		// Containers are only in a pod.
		Containers []json.RawMessage
	}
	var members []json.RawMessage
	if json.Unmarshal(definition, &members) != nil {
		if invalid := describeJSONError(json.Unmarshal(definition, &group)); invalid != "" {
			return nil, errors.New(invalid)
		}
		members = slices.Concat(group.Apps, group.Groups, group.Pods)
	}
	id := path.Join(parent, group.ID)
	if path.IsAbs(group.ID) {
		id = path.Clean(group.ID)
	}
	switch {
	case group.App != nil:
		return appsIn(group.App, parent)
	case members != nil || group.Apps != nil || group.Groups != nil:
		for _, member := range members {
			inner, err := appsIn(member, id)
			if err != nil {
				return nil, err
			}
			apps = append(apps, inner...)
		}
		return apps, nil
	case id == parent:
		return nil, errors.New(`an app has no "id"`)
	case group.Containers != nil:
		return nil, fmt.Errorf("%s is a pod, and Muster reads only apps", id)
	}
	app := &wireApp{}
	_ = app.UnmarshalJSON(definition) // It never fails.
	if app.invalid != "" {
		return nil, fmt.Errorf("app %s: %s", id, app.invalid)
	}
	app.ID = id
	return []*wireApp{app}, nil
}

// servicePorts are the service ports of each app, by index. Those newly assigned are under "".
type servicePorts map[string][]int

func servicePortsOf(live []catalog.Service) servicePorts {
	ports := servicePorts{}
	for _, service := range live {
		if service.App != nil && !service.App.Further {
			for _, p := range service.App.Ports {
				ports[service.App.ID] = append(ports[service.App.ID], int(p.ServicePort))
			}
		}
	}
	return ports
}

// assign gives a port the number that it has now, or else one that no app has.
func (s servicePorts) assign(app string, index int) int {
	if index < len(s[app]) && s[app][index] != 0 {
		return s[app][index]
	}
	free := firstServicePort
	for _, numbers := range s {
		free = max(free, slices.Max(numbers)+1)
	}
	s[""] = append(s[""], free)
	return free
}

// simulateDeploy fills in what Marathon would: default ports, service ports and one running task.
func (a *wireApp) simulateDeploy(ports servicePorts) {
	mode := a.networkMode()
	a.Tasks = nil
	declared := slices.Clone(a.declaredPorts(mode))
	explicit := a.PortDefinitions != nil || a.Ports != nil || a.Container.PortMappings != nil || a.Container.Docker.PortMappings != nil
	if !explicit && mode != containerNetwork {
		declared = []wirePort{{Name: "default"}}
	}
	for i := range declared {
		if declared[i].ServicePort == 0 && declared[i].Port == 0 {
			declared[i].ServicePort = ports.assign(a.ID, i)
		}
	}
	a.PortDefinitions, a.Ports = nil, nil
	if mode == hostNetwork {
		a.PortDefinitions = declared
	} else {
		a.Container.PortMappings = declared
	}
	task := wireTask{ID: flatten(a.ID) + ".new", Host: preview.HostIP, State: taskRunning}
	for _, p := range a.ports() {
		if p.hostIndex != notOnHost {
			task.Ports = append(task.Ports, cmp.Or(p.hostPort, preview.FirstPort+p.index))
		}
	}
	task.IPAddresses = slices.Repeat([]wireIP{{IPAddress: preview.DriverIP}}, max(1, len(a.Networks)))
	a.Tasks = []wireTask{task}
}
