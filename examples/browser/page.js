// Checks each export that the address names, and shows a row for it.

import { Product, digest } from "./runner.js";

/** The same as `anygemm.random`. */
function random(length, seed) {
  return Float32Array.from({ length }, (_, at) => {
    let h = Math.imul(Math.imul(seed, 0x9e3779b9) + at, 0x85ebca6b) ^ seed;
    h = Math.imul(h ^ (h >>> 16), 0x7feb352d);
    h = Math.imul(h ^ (h >>> 15), 0x846ca68b);
    return ((h ^ (h >>> 16)) >>> 8) * 2 ** -23 - 1;
  });
}

function numbers(bits, dtype) {
  if (dtype === "float16") return new Float16Array(bits.buffer);
  const wide = dtype === "bfloat16" ? Uint32Array.from(bits, (it) => it << 16) : bits;
  return new Float32Array(wide.buffer);
}

async function checkExample(product) {
  const { example, buffers } = product.manifest;
  const { file, tolerance, digest: wanted } = example.expected;
  const bits = await product.runSample(example);
  if (wanted) {
    const found = await digest(bits);
    return [found === wanted, `digest ${found}`];
  }
  const found = numbers(bits, buffers.out.dtype);
  const right = new Float64Array(await (await product.fetch(file)).arrayBuffer());
  const worst = right.reduce((most, value, at) => {
    const allowed = tolerance.absolute + tolerance.relative * Math.abs(value);
    return Math.max(most, Math.abs(found[at] - value) / allowed);
  }, 0);
  return [worst <= 1, `against float64, ${worst.toPrecision(2)} of the tolerance`];
}

/** The digest for seeded inputs: a has the seed 1, b has 2, and the bias 3. */
async function replay(product, shape) {
  const { buffers, variables, mode } = product.manifest;
  if (mode === "fast" || buffers.a.dtype !== "float32") return "needs float32 in exact or fixed";
  if (!/^[1-9]\d*x[1-9]\d*x[1-9]\d*$/.test(shape)) throw new Error(`${shape} is not MxKxN`);
  const [m, k, n] = shape.split("x").map(Number);
  const values = { batch: 1, m, k, n, alpha: 1 };
  const gemv = !variables.includes("n");
  const lengths = { a: m * k, b: gemv ? k : k * n, bias: gemv ? m : n };
  const inputs = {};
  Object.entries(lengths).forEach(([name, length], at) => {
    if (buffers[name]) inputs[name] = product.layOut(name, random(length, at + 1), values);
  });
  return digest(await product.run(values, inputs));
}

async function check(name, shape) {
  const folder = new URL(name.replace(/\/?$/, "/"), location);
  if (folder.origin !== location.origin) throw new Error("an export must be on this server");
  const product = await Product.load(folder);
  try {
    const { mode, kernel, probe } = product.manifest;
    const [right, detail] = await checkExample(product);
    const arithmetic = !probe ? "" : product.shortcuts ? ", float kernel" : ", integer kernel";
    const replayed = shape ? await replay(product, shape) : "";
    return [right ? "right" : "WRONG", mode + arithmetic, kernel, detail, replayed];
  } finally {
    product.device.destroy();
  }
}

const query = new URLSearchParams(location.search);
for (const name of query.has("export") ? query.getAll("export") : ["kernels"]) {
  const cells = await check(name, query.get("shape")).catch((it) => ["FAILED", "", "", it.message]);
  const row = document.querySelector("tbody").insertRow();
  for (const text of [name, ...cells]) row.insertCell().textContent = text;
}
document.querySelector("output").textContent = "Done.";
