from prometheus_client import Counter, Gauge, Histogram

IMAGES = Counter("howdeep_images", "Images answered", ["outcome"])
COMPUTED = Counter("howdeep_images_computed", "Images that went through a network")
QUEUED = Gauge("howdeep_queued_images", "Images waiting for a network")
BATCH_SIZE = Histogram("howdeep_batch_size", "Images per pass", buckets=[2**n for n in range(8)])
CACHE_LOOKUPS = Counter("howdeep_cache_lookups", "Look-ups of one image's layer", ["outcome"])
CACHE_UP = Gauge("howdeep_cache_up", "0 while the cache is failing and is passed by")
STAGE_SECONDS = Histogram("howdeep_stage_seconds", "Time per batch or request", ["stage"])
LOADED_MODELS = Gauge("howdeep_loaded_models", "Networks in memory")
