package explain

import (
	"errors"
	"strings"
	"testing"
)

func TestAMalformedQuestionIsToldWhy(t *testing.T) {
	about := strings.Fields
	for want, q := range map[string]Question{
		"name a URL, a service":  {},
		"or a caller and":        {About: about("a b c")},
		"a URL stands alone":     {About: about("web http://a.test")},
		`scheme "ftp"`:           {About: about("ftp://a.test")},
		"no valid host":          {About: about("http:///x")},
		`valid host: "a.test:x"`: {About: about("http://ann:hunter2@a.test:x/")},
		"port 70000 is not":      {About: about("http://a.test:70000")},
		"port 0 is not":          {About: about("http://a.test:0")},
		"needs a port":           {About: about("tcp://a.test")},
		"longer than":            {About: about("http://a.test/" + strings.Repeat("x", maxURL))},
		"not an HTTP method":     {About: about("api"), Method: "GET /"},
		"header 2 is not":        {About: about("api"), Headers: []string{"A: b", "Bearer hunter2"}},
		`client IP "10.0.0.0/8"`: {About: about("http://a.test"), ClientIP: "10.0.0.0/8"},
		"not start with a slash": {About: about("web api"), Path: "x"},
		"write it in the URL":    {About: about("http://a.test"), Path: "/x"},
	} {
		if err := q.Check(); !errors.As(err, new(MalformedError)) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAURLIsReadAsAClientSendsIt(t *testing.T) {
	for typed, want := range map[string]string{
		"HTTP://a.test":                 "http://a.test/",
		"http://a.test?x#y":             "http://a.test/?x",
		"wss://ann:hunter2@a.test/a%2f": "https://a.test/a%2f",
		"http://[::1]:80/é b":           "http://[::1]:80/%C3%A9%20b",
		"tls://a.test:1?alpn=h2":        "tls://a.test:1",
	} {
		if m, err := (Question{}).request(typed); err != nil || m.url() != want {
			t.Errorf("%s is read as %+v, %v; want %s", typed, m, err, want)
		}
	}
}

func TestOnlyANearHostIsAMisspelling(t *testing.T) {
	hosts := []string{"api.example.com", "shop.example.com"}
	for host, want := range map[string]string{"shpo.example.com": hosts[1], "api.exmaple.com": hosts[0], "web.example.com": ""} {
		for _, other := range hosts {
			if got := isMisspelling(host, other); got != (other == want) {
				t.Errorf("that %s is meant for %s is %t", host, other, got)
			}
		}
	}
}
