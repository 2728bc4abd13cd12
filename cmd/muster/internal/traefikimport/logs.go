package traefikimport

import (
	"strconv"
	"strings"
)

// logLevels has Muster's level for each of Traefik's.
var logLevels = map[string]string{
	"trace": "debug", "debug": "debug", "info": "info", "warn": "warn", "warning": "warn", "error": "error", "fatal": "error", "panic": "error",
}

func (im *importer) addLogs() {
	level, known := logLevels[strings.ToLower(im.Log.Level)]
	if !known && im.Log.Level != "" {
		im.report.add(Lost, "log.level", "Its value is not a level.")
	}
	im.root.text("verbosity", level, "log.level")
	if im.Log.Format != "" {
		im.root.text("log_format", logFormat(im.Log.Format), "log.format")
	}
	if im.AccessLog == nil {
		return
	}
	log := im.fleet.section("access_log", "accessLog")
	log.text("format", logFormat(im.AccessLog.Format), "")
	// Envoy opens the file, so a relative path would start at Envoy's working directory.
	if path := im.AccessLog.FilePath; path != "" {
		log.text("path", startAt(im.workingDir, path), "filePath, on the gateway's host")
	}
	im.report.add(ToDo, "accessLog", "Its lines have Envoy's fields, so adapt whatever parses them, such as fail2ban or CrowdSec.")
}

func logFormat(traefiks string) string {
	if strings.EqualFold(traefiks, "json") {
		return "json"
	}
	return "text"
}

func (im *importer) addTracing() {
	if im.Tracing == nil {
		return
	}
	collector := im.Tracing.OTLP.GRPC
	if collector == nil || !collector.Insecure {
		im.report.add(Lost, "tracing", "Muster sends spans only by OTLP over gRPC in plain text, so there are none until you name such a port in tracing.collector.")
		return
	}
	tracing := im.fleet.section("tracing", "tracing")
	tracing.text("collector", collector.Endpoint, "otlp.grpc.endpoint")
	tracing.text("service_name", im.Tracing.ServiceName, "serviceName")
	tracing.literal("sample_percent", strconv.FormatFloat(min(max(im.Tracing.SampleRate, 0), 1)*100, 'g', 6, 64), "sampleRate")
}
