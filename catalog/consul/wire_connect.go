package consul

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
)

// wireExtension is an Envoy extension, of a registration or of an entry.
type wireExtension struct {
	Name      string
	Required  bool
	Arguments wireConfig
	// It is taken to be for all versions.
	ConsulVersion, EnvoyVersion unused
}

type wireAccessLogs struct {
	Enabled                                                 bool
	DisableListenerLogs, Type, Path, JSONFormat, TextFormat unused
}

// UnmarshalJSON also notes the fields that are not known.
func (p *wireProxy) UnmarshalJSON(data []byte) (err error) {
	type plain wireProxy
	// Where all fields are known, one pass will do.
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	if strict.Decode((*plain)(p)) != nil {
		p.unknown, err = decodeKnown(data, (*plain)(p))
	}
	return err
}

// checkURL is the URL, without its query, that an HTTP check's output begins with, if it does.
// The catalog has the target of an agent's check nowhere else. The rest of the output is not kept.
type checkURL string

// outputURL matches JSON text, such as "HTTP GET URL: 200 OK" or "Get \"URL\": EOF".
var outputURL = regexp.MustCompile(`^"(?:HTTP [A-Z]+ |[A-Z][a-z]+ (?:\\")?)(http://\S+?)(?:\\")?: `)

// UnmarshalJSON reads a check's output.
func (u *checkURL) UnmarshalJSON(output []byte) error {
	var target string
	if match := outputURL.FindSubmatch(output); match != nil {
		_ = json.Unmarshal([]byte(`"`+string(match[1])+`"`), &target) // A script may print anything, and then there is none.
	}
	target, _, _ = strings.Cut(target, "?")
	*u = checkURL(target)
	return nil
}
