package docker

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog/internal/nativetags"
)

// The labels that the source reads itself. Muster's own two are not passed on as tags.
const (
	serviceLabel = "muster.docker.service"
	networkLabel = "muster.docker.network"

	traefikEnableLabel   = "traefik.enable"
	traefikNetworkLabel  = "traefik.docker.network"
	allowNonRunningLabel = "traefik.docker.allownonrunning"

	composeProjectLabel = "com.docker.compose.project"
	composeServiceLabel = "com.docker.compose.service"
	composeOneOffLabel  = "com.docker.compose.oneoff"
	composeNumberLabel  = "com.docker.compose.container-number"
	composeVersionLabel = "com.docker.compose.version"
)

// labels are those of a container, its image's among them.
type labels map[string]string

// value returns a label's value, or "". The key may be in any case, as that of a tag may.
func (l labels) value(key string) (value string) {
	last := ""
	for written := range l {
		if strings.EqualFold(strings.TrimSpace(written), key) && written > last {
			last, value = written, strings.TrimSpace(l[written])
		}
	}
	return value
}

func (l labels) isTrue(key string) bool {
	value, _ := strconv.ParseBool(l.value(key)) // Anything else counts as false.
	return value
}

// network returns the network that the labels name, or "".
func (l labels) network() string { return cmp.Or(l.value(networkLabel), l.value(traefikNetworkLabel)) }

// composeService returns "SERVICE.PROJECT" for a container of Compose, and else "". An image that Compose has built passes
// the project, the service and Compose's version on to any container, but no replica's number.
func (l labels) composeService() string {
	project, service := l[composeProjectLabel], l[composeServiceLabel]
	if areInherited := l[composeVersionLabel] != "" && l[composeNumberLabel] == ""; areInherited || project == "" || service == "" {
		return ""
	}
	return service + "." + project
}

// tags returns the labels as KEY=VALUE, sorted.
func (l labels) tags() (tags []string) {
	for _, key := range slices.Sorted(maps.Keys(l)) {
		if lower := strings.ToLower(strings.TrimSpace(key)); lower != serviceLabel && lower != networkLabel {
			tags = append(tags, key+"="+l[key])
		}
	}
	return tags
}

// areForProxies reports whether any label is Muster's or Traefik's.
func (l labels) areForProxies() bool {
	return l.ask() || slices.ContainsFunc(l.tags(), func(tag string) bool { return strings.HasPrefix(tag, "traefik.") })
}

// ask reports whether the container has a label of Muster's, or enables Traefik by itself.
func (l labels) ask() bool {
	for key, value := range l {
		if nativetags.IsNative(key + "=" + value) {
			return true
		}
	}
	return l.isTrue(traefikEnableLabel)
}
