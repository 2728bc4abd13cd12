package launcher

import (
	"fmt"
	"strings"

	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

// The variables of a task that carry node meta.
const (
	imageVariable       = "NODE_PROXY_IMAGE"
	concurrencyVariable = "NODE_PROXY_CONCURRENCY"
	logLevelVariable    = "NODE_PROXY_LOG_LEVEL"
)

// nodeSetting is a launch setting that follows a key of node meta.
type nodeSetting struct {
	variable, key string
	// text is the part of a template that sets the variable.
	text string
}

// imageText fills an image's placeholders, as Nomad does only for its own Connect tasks. It has no "${", which HCL would
// take for its own.
const imageText = `{{ $image := or (env "meta.%s" | trimSpace) %q -}}
{{ range sprig_regexFindAll "[$][{]meta[.][^{}]+[}]" $image -1 -}}
{{ $image = replaceAll . (or (env (regexReplaceAll "[$}{]" "" .)) .) $image -}}
{{ end -}}
%s={{ regexReplaceAll "[$][{]NOMAD_envoy_version[}]" %q $image | toJSON }}
`

func (p NomadProxy) followsImage() bool { return p.Fixed.Image == "" && p.Driver != RawExecDriver }

// followed returns the settings that come from the node. Each has a default, since a node may lack its key.
func (p NomadProxy) followed() (settings []nodeSetting) {
	follow := func(variable, key, fallback string) {
		text := fmt.Sprintf("%s={{ or (env \"meta.%s\" | trimSpace | toLower) %q | toJSON }}\n", variable, key, fallback)
		settings = append(settings, nodeSetting{variable, key, text})
	}
	if p.followsImage() {
		key := bootstrap.SidecarImageKey
		if p.isGateway() {
			key = bootstrap.GatewayImageKey
		}
		text := fmt.Sprintf(imageText, key, bootstrap.DefaultImage(p.EnvoyVersion), imageVariable, p.EnvoyVersion)
		settings = append(settings, nodeSetting{imageVariable, key, text})
	}
	if p.Fixed.Concurrency == 0 {
		follow(concurrencyVariable, bootstrap.ConcurrencyKey, "1")
	}
	if p.Fixed.LogLevel == "" {
		follow(logLevelVariable, bootstrap.LogLevelKey, "info")
	}
	return settings
}

// nodeMetaTemplates returns the template that turns node meta into variables, if any setting follows the node. It asks
// no server for anything, so it cannot fail later.
func (p NomadProxy) nodeMetaTemplates() []Template {
	var text strings.Builder
	for _, setting := range p.followed() {
		text.WriteString(setting.text)
	}
	if text.Len() == 0 {
		return nil
	}
	return []Template{{DestPath: "local/muster-node.env", EmbeddedTmpl: text.String(), ChangeMode: "noop", Envvars: true}}
}
