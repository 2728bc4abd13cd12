package schematest

import (
	"encoding"
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// form is how the values of a type that reads its own text are written.
type form string

const (
	choice        form = "choice"
	text          form = "text"
	duration      form = "duration"
	port          form = "port"
	booleanOrPort form = "booleanOrPort"
	booleanOrPath form = "booleanOrPath"
	booleanOrSkip form = "booleanOrSkipVerify"
)

// forms goes by name, since some of these types are internal to other trees.
var forms = map[string]form{
	"auth.Method": choice, "bootstrap.LogLevel": choice, "bootstrap.Protocol": choice,
	"catalog.AddressMode": choice, "catalog.Health": choice, "catalog.Protocol": choice,
	"config.KeyType": choice, "config.LogFormat": choice, "config.Mesh": choice, "mesh.Policy": choice, "config.Verbosity": choice,
	"fleet.RouteSelection": choice, "fleet.Dialect": choice, "fleet.LogFormat": choice, "fleet.Protocol": choice,
	"routespec.Balance": choice, "routing.Preference": choice, "filters.sameSite": choice, "routespec.TCPTLS": choice, "routing.Strictness": choice,

	"fleet.Curve": text, "fleet.CipherSuite": text, "fleet.TLSVersion": text, "fleet.ClientAuth": text, "config.MiddlewareName": text,
	"auth.Resource": text, "fleet.PortRange": text, "netaddr.Address": text, "routing.Upgrade": text,
	"config.BindAddress": text, "config.Collector": text, "config.Domain": text, "config.EnvoyAdminAddress": text,
	"config.EnvoyVersion": text, "config.HostName": text, "config.HostPattern": text, "config.NomadJob": text, "config.TrustDomain": text,
	"config.URL": text, "config.EgressURL": text, "config.FilePattern": text, "filters.mirrorKey": text,
	"routespec.Host": text, "routespec.Path": text, "routespec.Prefix": text, "routespec.Range": text,
	"routespec.Regex": text, "routespec.Share": text, "routespec.Text": text, "routing.User": text,
	"filters.byteSize": text, "routing.StatusRange": text,

	"time.Duration": duration, "config.DrainTime": duration, "config.LeafTTL": duration,

	"routespec.Port": port, "routespec.HTTPSRedirect": booleanOrPort,
	"routespec.StripPrefix": booleanOrPath, "routespec.UpstreamTLS": booleanOrSkip,
}

func (f form) schema() *schema {
	matching := func(s *schema, pattern string) *schema {
		s.Pattern = pattern
		return s
	}
	switch f {
	case duration:
		// Only 0 needs no unit.
		return matching(ofTypes("string", "integer").within(0, 0), `^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$`)
	case port:
		return ofTypes("integer").within(1, 65535)
	case booleanOrPort:
		return ofTypes("boolean", "integer").within(1, 65535)
	case booleanOrPath:
		return matching(ofTypes("boolean", "string"), "^/")
	case booleanOrSkip:
		return &schema{Enum: orNull("null", "true", "false", `"skip_verify"`)}
	default:
		return ofTypes("string", "number", "boolean")
	}
}

var word = regexp.MustCompile(`[\w-]+`)

// choices are the words that a type offers when it refuses a value, and then accepts. So there is no
// second list to forget.
func (g *generator) choices(reader encoding.TextUnmarshaler, key string) *schema {
	var words []string
	for _, offered := range word.FindAllString(fmt.Sprint(reader.UnmarshalText([]byte("?"))), -1) {
		if quoted := strconv.Quote(offered); reader.UnmarshalText([]byte(offered)) == nil && !slices.Contains(words, quoted) {
			words = append(words, quoted)
		}
	}
	if len(words) < 2 {
		g.err = fmt.Errorf("%s: the error for a wrong value does not list the choices", key)
	}
	return &schema{Enum: orNull("null", words...)}
}
