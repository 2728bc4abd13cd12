package bootstrap

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"

	"github.com/muster/muster/internal/text/choice"
)

// LogLevel is one of Envoy's log levels.
type LogLevel string

// UnmarshalText reads a level's name in any case.
func (l *LogLevel) UnmarshalText(text []byte) error {
	return choice.Parse(l, text, "an Envoy log level", "trace", "debug", "info", "warn", "warning", "error", "critical", "off")
}

// canonical gives the two spellings of one level the same name.
func (l LogLevel) canonical() LogLevel {
	if l == "warning" {
		return "warn"
	}
	return l
}

// Launch is how Envoy is started.
type Launch struct {
	// Image is the container image, for whoever starts Envoy from one.
	Image string `json:"image,omitempty"`
	// Concurrency is the number of worker threads. The default is 1, where Envoy's is one per core.
	Concurrency uint16 `json:"concurrency,omitempty"`
	// LogLevel defaults to info.
	LogLevel LogLevel `json:"log_level,omitempty"`
}

// Args returns Envoy's arguments. Envoy refuses an option that is given twice, so one in extra
// takes the place of ours.
func (l Launch) Args(bootstrapPath string, extra []string) []string {
	given := func(options ...string) bool {
		return slices.ContainsFunc(extra, func(arg string) bool { return slices.Contains(options, arg) })
	}
	args := []string{"--config-path", bootstrapPath}
	if !given("--concurrency") {
		args = append(args, "--concurrency", strconv.Itoa(int(cmp.Or(l.Concurrency, 1))))
	}
	if !given("--log-level", "-l") {
		args = append(args, "--log-level", string(cmp.Or(l.LogLevel, "info")))
	}
	// Hot restart's shared memory would let only one Envoy run on a host.
	if !given("--disable-hot-restart", "--base-id", "--use-dynamic-base-id", "--restart-epoch") {
		args = append(args, "--disable-hot-restart")
	}
	return append(args, extra...)
}

const (
	pinnedEnvoyVersion = "1.40.0"
	versionPlaceholder = "${NOMAD_envoy_version}"
	defaultImage       = "docker.io/envoyproxy/envoy:v" + versionPlaceholder
	// longestImage is above any valid reference, and bounds the work of expanding one.
	longestImage = 1024
)

// Origin tells a person where a setting came from: it is one of the constants, or else names a
// key of node meta and its place.
type Origin string

// The origins other than node meta.
const (
	Explicit Origin = "explicit"
	Default  Origin = "default"
)

// Origins has the origin of each setting of a [Launch].
type Origins struct {
	Image       Origin `json:"image"`
	Concurrency Origin `json:"concurrency"`
	LogLevel    Origin `json:"log_level"`
}

// resolver works out one proxy's launch settings: from what is explicit, then from each layer of node meta, then by
// default.
type resolver struct {
	gateway    bool
	explicit   Launch
	layers     []layer
	askVersion func() string

	// version is empty until it is given, or an image needs it.
	version string
	// consulted are the keys of node meta that were looked up.
	consulted []string
}

// IsGateway reports whether the proxy is a member of a fleet, or one of Consul's gateways.
func (o Options) IsGateway() bool { return o.Identity.Gateway != "" || o.GatewayKind != "" }

func (o Options) resolver() *resolver {
	var forNode string
	if o.Identity.Node != "" {
		forNode = fmt.Sprintf(" for node %q", o.Identity.Node)
	}
	given := []layer{{o.Meta, "--meta" + forNode}, {o.MetaFile, "--meta-file" + forNode}}
	return &resolver{
		gateway:    o.IsGateway(),
		explicit:   o.Explicit,
		layers:     append(given, nodeLayers(o.Catalog.Nodes)...),
		askVersion: o.AskEnvoyVersion,
		version:    o.EnvoyVersion,
	}
}

// resolve returns the settings and their origins. It leaves a setting zero if its value is bad.
func (r *resolver) resolve() (launch Launch, origins Origins, err error) {
	imageKey := SidecarImageKey
	if r.gateway {
		imageKey = GatewayImageKey
	}
	var concurrency string
	if r.explicit.Concurrency != 0 {
		concurrency = strconv.Itoa(int(r.explicit.Concurrency))
	}
	var errs [3]error
	launch.Image, origins.Image, errs[0] = choose(r, imageKey, r.explicit.Image, defaultImage, r.image)
	launch.Concurrency, origins.Concurrency, errs[1] = choose(r, ConcurrencyKey, concurrency, "1", parseConcurrency)
	launch.LogLevel, origins.LogLevel, errs[2] = choose(r, LogLevelKey, string(r.explicit.LogLevel), "info", parseLogLevel)
	return launch, origins, errors.Join(errs[:]...)
}

// choose resolves and parses one setting.
func choose[T any](r *resolver, key, explicit, fallback string, parse func(string) (T, error)) (T, Origin, error) {
	text, origin := explicit, Explicit
	if text == "" {
		value, place := r.find(key)
		text, origin = cmp.Or(value, fallback), cmp.Or(Origin(place), Default)
	}
	value, err := parse(text)
	if err != nil && origin != Explicit {
		err = fmt.Errorf("%s: %w", origin, err)
	}
	return value, origin, err
}

// find returns a key's value in the first layer that has it, or "".
func (r *resolver) find(key string) (value, origin string) {
	r.consulted = append(r.consulted, key)
	for _, l := range r.layers {
		if spelling, value := findMeta(l.values, key); value != "" {
			return value, spelling + " in " + l.place
		}
	}
	return "", ""
}

var metaPlaceholder = regexp.MustCompile(`\$\{meta\.([^${}]+)\}`)

// image fills an image's placeholders and checks the result. It expands meta first and the version second, as Nomad
// does.
func (r *resolver) image(template string) (string, error) {
	if len(template) > longestImage {
		return "", fmt.Errorf("the image is longer than %d bytes", longestImage)
	}
	image := metaPlaceholder.ReplaceAllStringFunc(template, func(placeholder string) string {
		value, _ := r.find(metaPlaceholder.FindStringSubmatch(placeholder)[1])
		return cmp.Or(value, placeholder)
	})
	if strings.Contains(image, versionPlaceholder) {
		if r.version == "" && r.askVersion != nil {
			r.version = r.askVersion()
		}
		r.version = cmp.Or(r.version, pinnedEnvoyVersion)
		image = strings.ReplaceAll(image, versionPlaceholder, r.version)
	}
	if strings.Contains(image, "${") {
		return "", fmt.Errorf("image %q has a placeholder left: only %s and ${meta.KEY}, of a key that is set, are filled in",
			image, versionPlaceholder)
	}
	if _, err := reference.ParseNormalizedNamed(image); err != nil {
		return "", fmt.Errorf("%q is not an image reference: %w", image, err)
	}
	return image, nil
}

func parseConcurrency(text string) (uint16, error) {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return 0, fmt.Errorf("%q is not a number from 1 to 65535", text)
	}
	return uint16(number), nil
}

func parseLogLevel(text string) (level LogLevel, err error) {
	err = level.UnmarshalText([]byte(text))
	return level, err
}

// Resolve returns the launch settings alone. It ignores the options that only shape the bootstrap.
func Resolve(options Options) (Launch, Origins, error) {
	return options.resolver().resolve()
}
