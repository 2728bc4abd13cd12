package yamlfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

// maxNesting is how deep brackets may nest, and how deep indentation may.
const maxNesting = 128

var errTooDeep = fmt.Errorf("it is nested more than %d deep", maxNesting)

// parse returns the root of a file's only document. JSON has a reader of its own, because the YAML
// library refuses some of it, such as the pair of escapes that stands for an emoji.
func parse(name, text string) (root *yaml.Node, err error) {
	if json.Valid([]byte(text)) {
		root, err = parseJSON(name, text)
	} else {
		root, err = parseYAML(name, text)
	}
	if err == nil && (root == nil || isNull(root)) {
		return nil, &Error{Position{File: name}, ErrEmpty}
	}
	return root, err
}

// parseYAML returns the root of the only document that is not empty, or nil if all are.
func parseYAML(name, text string) (root *yaml.Node, err error) {
	// The library ends a line at each of these, which an editor does not show.
	if at := strings.IndexAny(text, "\u0085\u2028\u2029"); at >= 0 {
		separator, _ := utf8.DecodeRuneInString(text[at:])
		position := Position{File: name, Line: lineAt(text, at)}
		return nil, position.Errorf(`remove the line separator %U, or write it as \u%04[1]x in double quotes`, separator)
	}
	text = adaptPrologue(text)
	loader, err := yaml.NewLoader(strings.NewReader(text), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthFunc(checkDepth))))
	if err != nil {
		return nil, err
	}
	for {
		var document yaml.Node
		switch err := loader.Load(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(name, text, err)
		}
		switch body := document.Content[0]; {
		case isNull(body):
		case root != nil:
			return nil, Position{File: name, Line: lineOf(body)}.Errorf("a second document starts here: put it in a file of its own")
		default:
			root = body
		}
	}
}

func checkDepth(depth int, _ *yaml.DepthContext) error {
	if depth > maxNesting {
		return errTooDeep
	}
	return nil
}

// prologue matches the comments, directives and document markers ahead of a file's content.
var prologue = regexp.MustCompile(`\A(?:(?:%.*|(?:---)?[ \t]*(?:#.*)?)\n)*[ \t]*`)

// adaptPrologue works around two traits of go.yaml.in/yaml v4.0, and moves no line. The library reads
// YAML 1.2, but refuses a directive that says so. And it keeps every token of a collection in brackets
// that might turn out to be a key, which takes five times the memory. After "--- " none can be a key.
func adaptPrologue(text string) string {
	head := prologue.FindString(text)
	content := text[len(head):]
	head = strings.Replace(head, "%YAML 1.2", "%YAML 1.1", 1)
	if strings.HasPrefix(content, "{") || strings.HasPrefix(content, "[") {
		head = strings.TrimRight(head, " \t") + "--- "
	}
	return head + content
}

// syntaxError puts an error of the YAML library in the form of the others.
func syntaxError(name, text string, err error) error {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return Position{File: name}.Errorf("not valid YAML or JSON: %w", err)
	}
	at := Position{File: name, Line: syntax.Mark.Line}
	if syntax.Stage == yaml.ReaderStage {
		// The reader knows only an offset.
		at.Line = lineAt(text, syntax.Mark.Index)
	}
	rows := strings.Split(strings.TrimRight(text, "\n"), "\n")
	at.Line = min(max(at.Line, 1), len(rows))
	cause := syntax.Message
	switch start := syntax.ContextMark.Line; {
	case cause == errTooDeep.Error():
		return &Error{at, errTooDeep}
	case syntax.Stage == yaml.ComposerStage:
		return at.Errorf("%s: define it on an earlier line, or put the value in quotes if it is text", cause)
	case syntax.ContextMsg == "while scanning a simple key":
		// The parser finds that a colon is missing only when it meets what follows.
		at.Line = min(start, at.Line)
	case start > 0 && start < at.Line:
		cause += fmt.Sprintf(", %s that starts on line %d", syntax.ContextMsg, start)
	}
	if comment := slashComment(rows, at.Line); comment > 0 {
		at.Line, cause = comment, cause+" (comments start with #)"
	} else if syntax.Stage == yaml.ScannerStage && syntax.Mark.Line == at.Line {
		cause += characterHint([]rune(rows[at.Line-1]), syntax.Mark.Column-1)
	}
	return at.Errorf("not valid YAML or JSON: %s", cause)
}

// characterHint says what to do about the character at which the scanner stopped, which it does not name.
func characterHint(row []rune, index int) string {
	switch {
	case index < 0 || index >= len(row):
	case row[index] == '\t':
		return " (indent with spaces, not tabs)"
	case strings.ContainsRune("@`%-|>", row[index]):
		return fmt.Sprintf(" (put a value that starts with %c in quotes)", row[index])
	}
	return ""
}

func lineAt(text string, offset int) int {
	return 1 + strings.Count(text[:min(offset, len(text))], "\n")
}

// slashComment returns the line of a // comment at or just above a line, or 0. To the parser such a
// comment is the start of a text, so it fails only at the next key.
func slashComment(rows []string, line int) int {
	for candidate := line; candidate > max(0, line-3); candidate-- {
		if strings.HasPrefix(strings.TrimSpace(rows[candidate-1]), "//") {
			return candidate
		}
	}
	return 0
}
