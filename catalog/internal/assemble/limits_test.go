package assemble

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
)

func TestAnInstancePastALimitOnTagsHarmsOnlyItself(t *testing.T) {
	for want, extra := range map[string][]string{
		"4097 tags, and the limit is 4096": slices.Repeat([]string{"x"}, maxTags),
		"longer than the limit of 64 KiB":  {"muster.ip_allow=" + strings.Repeat("x", maxTagLength)},
	} {
		service := serviceOf("a 10.0.0.1 80 host=a.test", "b 10.0.0.2 80 host=b.test")
		service.Instances[0].Tags = append(slices.Repeat([]string{strings.Repeat("x", maxTagLength)}, 2), service.Instances[0].Tags...)
		service.Instances[1].Tags = append(service.Instances[1].Tags, extra...)
		got := build(service, Rules{})
		checkTraffic(t, got, "10.0.0.1:80", want)
		checkProblem(t, got, want)
		if routes := fmt.Sprint(got.Routes); !strings.Contains(routes, "a.test") || strings.Contains(routes, "b.test") {
			t.Errorf("the routes are %s", routes)
		}
		if len(service.Instances[1].Tags) != 1+len(extra) {
			t.Error("the input was changed")
		}
	}
}

func TestTagsOfTheServiceAndOfAProxyCountToo(t *testing.T) {
	tooMany := slices.Repeat([]string{"x"}, maxTags+1)
	service := serviceOf("a 10.0.0.1 80 enable=true")
	service.Tags = tooMany
	got := build(service, Rules{})
	checkTraffic(t, got, "the limit is 4096")
	checkProblem(t, got, "the service gets no traffic")

	service.Tags, service.Proxies = nil, []catalog.Proxy{{Instance: instance("p 10.0.0.1 21000"), For: "a"}}
	service.Proxies[0].Tags = tooMany
	checkTraffic(t, build(service, meshOn), "the limit is 4096")
}

func TestAnAllowListOutlastsTheTagsAroundIt(t *testing.T) {
	for list, want := range map[string]string{"web": "[web]", strings.Repeat("web,", maxTagLength): "[]"} {
		service := serviceOf("a 10.0.0.1 80 sidecar.port=21000", "b 10.0.0.2 80 sidecar.port=21000 allow="+list)
		service.Instances[1].Tags = append(service.Instances[1].Tags, slices.Repeat([]string{"x"}, maxTags)...)
		if callers := build(service, Rules{BuiltInCA: true}).Sidecars[0].Inbound.Callers; !callers.Listed || fmt.Sprint(callers.List) != want {
			t.Errorf("the other instance's callers are %+v, want %s", callers, want)
		}
	}
}
