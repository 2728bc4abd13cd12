package traefikimport

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Some options mean something only beside others. These are added for each option that starts with the key.
var companions = map[string]string{
	"tracing.":        "--tracing.otlp.grpc.insecure=true",
	"providers.file.": "--providers.file.filename=dynamic.yml",
	"entrypoints.secure.http.redirections.entrypoint.": "--entrypoints.secure.http.redirections.entrypoint.to=web",
	"entrypoints.secure.http.tls.domains":              "--entrypoints.secure.http.tls.certresolver=le --entrypoints.secure.http.tls.domains[0].main=a.test",
	"entrypoints.secure.allowacmebypass":               "--certificatesresolvers.le.acme.httpchallenge.entrypoint=web",
	"certificatesresolvers.le.acme.eab.":               "--certificatesresolvers.le.acme.eab.kid=k --certificatesresolvers.le.acme.eab.hmacencoded=h",
	"certificatesresolvers.le.acme.dnschallenge":       "--certificatesresolvers.le.acme.dnschallenge.provider=duckdns",
}

// saysNothing are sections that have no meaning in Traefik until one of their options is given.
var saysNothing = []string{
	"entrypoints.secure", "entrypoints.secure.http", "entrypoints.secure.http.tls.domains", "log", "tcpserverstransport.tls",
	"certificatesresolvers.le", "certificatesresolvers.le.acme.dnschallenge", "certificatesresolvers.le.acme.dnschallenge.propagation",
	"tracing.otlp", "tracing.otlp.grpc",
}

// An option must change what is written, by a key or by a line of the report. It is compared with the same configuration in
// which only its section is turned on, so that no option passes by turning that on.
func TestNoOptionIsDroppedInSilence(t *testing.T) {
	list, err := os.ReadFile("testdata/options.txt")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	before := map[string]string{}
	names := strings.NewReplacer("entrypoints.<name>", "entrypoints.secure", "<name>", "le", "[n]", "[0]")
	for _, line := range strings.Split(strings.TrimSpace(names.Replace(string(list))), "\n")[1:] {
		option, _, _ := strings.Cut(line, "=")
		given := []string{"--entrypoints.web.address=:80 --entrypoints.secure.address=:443 --certificatesresolvers.le.acme.storage=acme.json"}
		for start, flags := range companions {
			if strings.HasPrefix(option, start) && flags != "--"+line {
				given = append(given, flags)
			}
		}
		if dot := strings.LastIndex(option, "."); dot > 0 {
			given = append(given, "--"+option[:dot])
		}
		base := strings.Join(given, " ")
		if before[base] == "" {
			before[base] = written(mustImport(t, base))
		}
		after, err := importText(t, base+" --"+line)
		switch {
		case option == "configfile":
			expectError(t, err, "import that file")
		case err != nil:
			t.Errorf("%s: %v", line, err)
		case slices.ContainsFunc(after.Report, func(n Note) bool { return n.Text == unknown && slices.Contains(n.Options, option) }):
			t.Errorf("%s has no field in static.Config and no row in others", option)
		case written(after) == before[base] && !slices.Contains(saysNothing, option):
			t.Errorf("%s changes nothing", line)
		}
	}
}

func written(r *Result) string {
	text := slices.Clone(r.Document)
	for _, file := range r.Files {
		text = append(text, file.Content...)
	}
	return string(text)
}
