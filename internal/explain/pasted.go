package explain

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// quotes are what a chat, a log or a shell puts around a URL.
const quotes = "\"'`<>“”‘’"

var methods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions,
}

// unpasted returns the question with its URL alone, if that came in quotes, in a request line or in a curl command. A method
// and headers are taken from those, unless the question has its own.
func (q Question) unpasted() Question {
	text := strings.TrimPrefix(strings.TrimSpace(strings.Join(q.About, " ")), "$ ")
	words := strings.Fields(strings.Trim(text, quotes))
	switch {
	case len(words) == 0:
	case words[0] == "curl":
		if arguments, err := shellquote.Split(strings.Trim(text, "`")); err == nil {
			return q.fromCurl(arguments[1:])
		}
	case len(words) > 1 && slices.Contains(methods, words[0]) && looksLikeURL(words[1]):
		q.About, q.Method = []string{strings.Trim(words[1], quotes)}, cmp.Or(q.Method, words[0])
	case len(q.About) == 1 && strings.TrimLeft(text, quotes) != text:
		q.About = []string{strings.Trim(text, quotes)}
	}
	return q
}

// looksLikeURL reports whether a word starts with a scheme, or with a host that has a dot or a port.
func looksLikeURL(word string) bool {
	host, _, _ := strings.Cut(word, "/")
	return strings.ContainsAny(host, ".:")
}

// curlBodies are curl's flags that send a body, and curlValues those others whose value could be taken for the URL.
var (
	curlBodies = strings.Fields("-d --data --data-raw --data-binary --data-urlencode --json -F --form")
	curlValues = strings.Fields("-o --output -u --user -A --user-agent -e --referer -b --cookie -c --cookie-jar -w --write-out -x --proxy " +
		"-m --max-time --connect-timeout --resolve --connect-to --cacert -E --cert --key -T --upload-file -D --dump-header")
)

// fromCurl reads the arguments of curl. With no URL among them, curl may be a service's name, and the question stays as it is.
func (q Question) fromCurl(arguments []string) Question {
	var target, stated, implied string
	var headers []string
	for i := 0; i < len(arguments); i++ {
		flag, value := arguments[i], ""
		// Short flags can be run together, and the last can have its value attached, as in -sXPOST.
		if short := strings.TrimLeft(strings.TrimPrefix(flag, "-"), "sSvkLif"); strings.HasPrefix(flag, "-") && short != "" && short[0] != '-' {
			flag, value = "-"+short[:1], short[1:]
		}
		takesValue := slices.Contains(slices.Concat(curlBodies, curlValues, []string{"-X", "--request", "-H", "--header"}), flag)
		if takesValue && value == "" && i+1 < len(arguments) {
			i++
			value = arguments[i]
		}
		switch {
		case flag == "-X", flag == "--request":
			stated = value
		case flag == "-H", flag == "--header":
			headers = append(headers, value)
		case flag == "-u", flag == "--user":
			headers = append(headers, "Authorization: Basic")
		case flag == "-I", flag == "--head":
			implied = http.MethodHead
		case slices.Contains(curlBodies, flag):
			implied = http.MethodPost
		case !strings.HasPrefix(flag, "-") && looksLikeURL(flag):
			target = cmp.Or(target, flag)
		}
	}
	if target == "" {
		return q
	}
	if !strings.Contains(target, "://") {
		target = "http://" + target
	}
	q.About, q.Method, q.Headers = []string{target}, cmp.Or(q.Method, stated, implied), slices.Concat(q.Headers, headers)
	return q
}
