package launcher

import (
	"bytes"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/text/shell"
)

// Unit is a systemd service that runs muster run.
type Unit struct {
	// Name is the proxy's, for people.
	Name string
	// Program is Muster's absolute path, and Folder where relative paths start.
	Program, Folder  string
	Flags, Variables []string
	StopTimeout      time.Duration
}

// Systemd writes the unit. The plan only goes into a comment: each start works it out again.
func Systemd(unit Unit, plan *bootstrap.Plan) ([]byte, error) {
	for _, path := range []string{unit.Program, unit.Folder} {
		if strings.ContainsFunc(path, unicode.IsControl) || strings.ContainsAny(path, `\"'`) || strings.HasSuffix(path, " ") {
			return nil, fmt.Errorf("a systemd unit cannot hold the path %q", path)
		}
	}
	var text bytes.Buffer
	fmt.Fprintf(&text, "# Each start reads node meta again. When this was written, the settings were:\n")
	fmt.Fprintf(&text, "#   concurrency %d (%s)\n", plan.Launch.Concurrency, oneLine(string(plan.Origins.Concurrency)))
	fmt.Fprintf(&text, "#   log level %s (%s)\n", plan.Launch.LogLevel, oneLine(string(plan.Origins.LogLevel)))
	fmt.Fprintf(&text, "#   image %s (%s), unused: this runs the host's Envoy\n", plan.Launch.Image, oneLine(string(plan.Origins.Image)))
	fmt.Fprintf(&text, "[Unit]\nDescription=Envoy (%s)\n", withoutSpecifiers(oneLine(unit.Name)))
	text.WriteString("Wants=network-online.target\nAfter=network-online.target\n\n[Service]\n")
	fmt.Fprintf(&text, "WorkingDirectory=%s\n", withoutSpecifiers(unit.Folder))
	for _, variable := range unit.Variables {
		fmt.Fprintf(&text, "Environment=%s\n", unitWord(variable))
	}
	fmt.Fprintf(&text, "ExecStart=%s run", unitWord(unit.Program))
	for _, flag := range unit.Flags {
		fmt.Fprintf(&text, " \\\n  %s", unitWord(strings.ReplaceAll(flag, "$", "$$")))
	}
	fmt.Fprintf(&text, "\nKillMode=mixed\nTimeoutStopSec=%d\n", unit.StopTimeout/time.Second)
	text.WriteString("LimitNOFILE=131072\nRestart=always\nRestartSec=2\n\n[Install]\nWantedBy=multi-user.target\n")
	return text.Bytes(), nil
}

// unitWord quotes one word for a unit file.
func unitWord(word string) string {
	if shell.Words(word) == word {
		return word
	}
	var quoted strings.Builder
	for _, b := range []byte(withoutSpecifiers(word)) {
		switch {
		case b == '"' || b == '\\':
			quoted.Write([]byte{'\\', b})
		case b < ' ' || b > '~':
			fmt.Fprintf(&quoted, `\x%02x`, b)
		default:
			quoted.WriteByte(b)
		}
	}
	return `"` + quoted.String() + `"`
}

// withoutSpecifiers escapes the % that systemd would expand.
func withoutSpecifiers(text string) string { return strings.ReplaceAll(text, "%", "%%") }

// oneLine replaces by a space each character that does not print.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
