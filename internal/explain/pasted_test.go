package explain

import (
	"fmt"
	"testing"
)

func TestWhatIsPastedIsTakenForItsURL(t *testing.T) {
	for pasted, want := range map[string]string{
		`"http://a.test/x"`:                                       "[http://a.test/x]  []",
		"<https://a.test>":                                        "[https://a.test]  []",
		"DELETE http://a.test/ HTTP/2":                            "[http://a.test/] DELETE []",
		"$ curl -s a.test:81/x":                                   "[http://a.test:81/x]  []",
		"curl -sI http://a.test":                                  "[http://a.test] HEAD []",
		"curl -o out.html -d a.b=c --url 'http://a.test/?a&b'":    "[http://a.test/?a&b] POST []",
		"curl -sXPUT \\\n -H 'Host: b.test' -u a:b http://a.test": "[http://a.test] PUT [Host: b.test Authorization: Basic]",
		// These may be two services.
		"curl api": "[curl api]  []",
		"GET api":  "[GET api]  []",
	} {
		q := Question{About: []string{pasted}}.unpasted()
		if got := fmt.Sprintf("%v %s %v", q.About, q.Method, q.Headers); got != want {
			t.Errorf("%q is read as %s, want %s", pasted, got, want)
		}
	}
}
