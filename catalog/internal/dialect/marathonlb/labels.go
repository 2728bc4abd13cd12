package marathonlb

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
)

const prefix = "HAPROXY_"

// appNames are the labels of a whole app. Most of them only steer the deployment script.
var appNames = []string{
	"GROUP", "DEPLOYMENT_GROUP", "DEPLOYMENT_STARTED_AT", "DEPLOYMENT_TARGET_INSTANCES", "DEPLOYMENT_NEW_INSTANCES",
	"DEPLOYMENT_COLOUR", "DEPLOYMENT_ALT_PORT", "APP_ID",
}

// httpNames are the labels of a port that mean nothing in TCP mode.
var httpNames = []string{
	"VHOST", "PATH", "STICKY", "REDIRECT_TO_HTTPS", "USE_HSTS",
	"HTTP_BACKEND_PROXYPASS_PATH", "HTTP_BACKEND_REVPROXY_PATH", "HTTP_BACKEND_REDIR",
}

// portNames are all the labels of a port that are honoured.
var portNames = slices.Concat(httpNames, []string{
	"GROUP", "ENABLED", "MODE", "PORT", "BIND_ADDR", "SSL_CERT", "BALANCE", "BACKEND_WEIGHT",
	"BACKEND_NETWORK_ALLOWED_ACL", "AUTH", "BACKEND_HEALTHCHECK_PORT_INDEX",
})

// label is one HAPROXY_* label. The zero value is an absent one.
type label struct{ key, value string }

func (l label) isSet() bool { return l.key != "" }

func (l label) isTrue() bool {
	return slices.Contains([]string{"true", "t", "yes", "y"}, strings.ToLower(l.value))
}

// String returns KEY=VALUE, and must not be called for a label that may hold a secret.
func (l label) String() string {
	if !l.isSet() {
		return ""
	}
	return fmt.Sprintf("%s=%.200s", l.key, l.value)
}

// wholeApp is the index of a label that names no port.
const wholeApp = -1

type labelName struct {
	index int
	name  string
}

type labels map[labelName]label

var indexed = regexp.MustCompile(`^(0|[1-9]\d{0,8})_(.*)$`)

func readLabels(tags []string) (labels, error) {
	all := labels{}
	for _, tag := range tags {
		key, value, _ := strings.Cut(tag, "=")
		name, ours := strings.CutPrefix(key, prefix)
		// HAPROXY_HTTP is haproxy-consul's.
		if !ours || name == "HTTP" {
			continue
		}
		if len(tag) > maxLabelLength {
			return nil, fmt.Errorf("label %.80q is longer than %d bytes", key, maxLabelLength)
		}
		index := wholeApp
		if parts := indexed.FindStringSubmatch(name); parts != nil {
			index, _ = strconv.Atoi(parts[1]) // It has nine digits at most.
			name = parts[2]
		}
		all[labelName{index, name}] = label{key, strings.TrimSpace(value)}
		if len(all) > maxLabels {
			return nil, fmt.Errorf("there are more than %d such labels", maxLabels)
		}
	}
	return all, nil
}

func (l labels) ofApp(name string) label { return l[labelName{wholeApp, name}] }

// names returns the names of the labels whose index is wanted, sorted by key.
func (l labels) names(wanted func(index int) bool) []labelName {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(l)), func(n labelName) bool { return !wanted(n.index) })
	slices.SortFunc(names, func(a, b labelName) int { return strings.Compare(l[a].key, l[b].key) })
	return names
}

// reportPortlessLabels reports the labels that belong to none of the app's ports.
func (a *app) reportPortlessLabels() {
	for _, n := range a.labels.names(func(index int) bool { return index == wholeApp || index >= len(a.declared) }) {
		switch key := a.labels[n].key; {
		case n.index == wholeApp && slices.Contains(appNames, n.name):
		case dialect.ResemblesAccessRule(n.name) || n.index == wholeApp && mayGuard(n.name):
			a.portlessGuard = key
			a.Report(key, errors.New("it is for none of the app's ports, and looks like an access rule"), "give it the index of a port, counted from 0; until then every port refuses everybody")
		case n.index != wholeApp:
			a.Warn(key, fmt.Errorf("there is no port with index %d", n.index), "count the ports from 0; until then it is ignored")
		default:
			a.Warn(key, errors.New("marathon-lb has no such label for a whole app"), "give it a port's index, as in HAPROXY_0_VHOST, or remove it; until then it is ignored")
		}
	}
}
