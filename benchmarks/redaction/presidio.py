"""Run by the Python that has Presidio: texts as JSON on stdin, spans and seconds on stdout."""

import json
import sys
import time


def main() -> None:
    import tldextract
    from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine

    # Its own copy of the public suffix list, in place of a download.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    texts = json.load(sys.stdin)
    engine = BatchAnalyzerEngine(AnalyzerEngine())
    engine.analyze_iterator(["Warm up in Oslo."], language="en")
    started = time.perf_counter()
    results = engine.analyze_iterator(texts, language="en", batch_size=64)
    spans = [[(each.start, each.end, each.entity_type) for each in found] for found in results]
    json.dump({"spans": spans, "seconds": time.perf_counter() - started}, sys.stdout)


if __name__ == "__main__":
    main()
