package static

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/shell"
)

const variablePrefix = "TRAEFIK_"

var (
	comment    = regexp.MustCompile(`(?m)(?:^|\s)(?:#|//).*$`)
	wordStart  = regexp.MustCompile(`\s+(["']?--[a-zA-Z])|\n`)
	flagValue  = regexp.MustCompile(`^(--[^\s=]+)\s+(\S.*)`)
	quotedWord = regexp.MustCompile(`^(?:[^=]*=)?["']`)
	assignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)
)

// parseLines reads flags or variables that stand one to a line, as in an env file, or on a command line.
func parseLines(name, text string) (parsed, error) {
	return parseWords(name, splitLine(comment.ReplaceAllString(text, "")))
}

// splitLine divides text before each flag and at each line's end. It is not a shell's division, since in a plain list nobody
// quotes a rule such as Host(`{{ .Name }}.example.com`). A word or a value that starts with a quote is read as a shell would.
func splitLine(text string) (words []string) {
	for word := range strings.Lines(wordStart.ReplaceAllString(text, "\n$1")) {
		word = strings.TrimPrefix(strings.Trim(word, " \t\n\\,"), "export ")
		word = flagValue.ReplaceAllString(word, "$1=$2")
		if quotedWord.MatchString(word) {
			word = unquote(word)
		}
		if word != "" {
			words = append(words, word)
		}
	}
	return words
}

// unquote removes a shell's quotes, and leaves variables and the backquotes of rules as they are.
func unquote(word string) string {
	const dollar, backquote = "\x01", "\x02"
	hidden := strings.NewReplacer(`\$`, dollar+dollar, "$", dollar, "\\`", backquote, "`", backquote).Replace(word)
	fields, err := shell.Fields(hidden, func(string) string { return "" })
	if err != nil || len(fields) != 1 {
		return word
	}
	return strings.NewReplacer(dollar, "$", backquote, "`").Replace(fields[0])
}

// parseWords reads a list of flags and variables. Traefik takes its settings from one kind only, and prefers flags.
func parseWords(name string, words []string) (parsed, error) {
	var flags, variables []Setting
	for i := 0; i < len(words); i++ {
		key, value, hasValue := strings.Cut(words[i], "=")
		switch {
		case isFlag(key):
			if !hasValue {
				value = "true"
			}
			if !hasValue && i+1 < len(words) && !isFlag(words[i+1]) && !assignment.MatchString(words[i+1]) {
				i++
				value = words[i]
			}
			flags = append(flags, Setting{strings.Split(strings.ReplaceAll(strings.TrimLeft(key, "-"), "[", ".["), "."), value})
		case hasValue && strings.HasPrefix(key, variablePrefix):
			variables = append(variables, Setting{strings.Split(strings.ToLower(strings.TrimPrefix(key, variablePrefix)), "_"), value})
		case assignment.MatchString(words[i]) || i == 0 && strings.HasSuffix(key, "traefik"):
			// Another program's variable, such as a DNS provider's token, or the name of the program.
		default:
			return parsed{}, fmt.Errorf("%s: item %d of the list is neither a flag nor a variable", name, i+1)
		}
	}
	if slices.ContainsFunc(flags, func(s Setting) bool { return s.Within("configFile") }) {
		return parsed{}, fmt.Errorf("%s: with --configFile, Traefik reads that file and no other flag: import that file", name)
	}
	if len(flags) == 0 {
		return parsed{settings: variables}, nil
	}
	return parsed{settings: flags, overruled: variables, areFlags: true}, nil
}

var isFlag = regexp.MustCompile(`^--?[a-zA-Z]`).MatchString
