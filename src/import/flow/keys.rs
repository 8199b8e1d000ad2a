//! What other projects call the tensors of RAFT and PWC-Net, and the tensors that have two names.

/// The key that the networks ask for, if a file may also save the tensor under `key`.
pub(super) fn usual(key: &str) -> Option<String> {
    let parts: Vec<&str> = key.split('.').collect();
    match parts[..] {
        // A residual block holds its shortcut's norm twice, and safetensors keeps either name.
        [.., encoder, stage, "0", norm @ ("bn3" | "norm3"), last]
            if ["cnet", "fnet"].iter().any(|name| encoder.ends_with(name)) && stage.starts_with("layer") =>
        {
            key.strip_suffix(&format!("{norm}.{last}")).map(|block| format!("{block}downsample.1.{last}"))
        }
        // sniklaus's files say `moduleOne` where his code says `netOne`.
        _ => {
            let own = |part: &&str| Some(format!("net{}", part.strip_prefix("module").filter(is_sniklaus)?));
            let renamed = || parts.iter().map(|part| own(part).unwrap_or_else(|| (*part).to_owned()));
            parts.iter().any(|part| own(part).is_some()).then(|| renamed().collect::<Vec<_>>().join("."))
        }
    }
}

const NUMERALS: [&str; 6] = ["One", "Two", "Thr", "Fou", "Fiv", "Six"];

fn is_sniklaus(name: &&str) -> bool {
    NUMERALS.contains(name) || ["Extractor", "Refiner", "Main", "Upflow", "Upfeat"].contains(name)
}

/// A layer of PWC-Net. Levels count from 1, and places within one from 0.
enum PwcLayer {
    Pyramid {
        level: usize,
        place: usize,
    },
    Dense {
        level: usize,
        place: usize,
    },
    Flow {
        level: usize,
    },
    /// From this level to the next finer one.
    DoubledFlow {
        level: usize,
    },
    DoubledFeatures {
        level: usize,
    },
    Context {
        place: usize,
    },
}

impl PwcLayer {
    /// With the last part of NVlabs' key.
    fn of(key: &str) -> (Self, &str) {
        let (name, last) = (key.split('.').next().unwrap_or(key), key.rsplit('.').next().unwrap_or(key));
        let (kind, rest) = name.split_at(name.find(|c: char| c.is_ascii_digit()).expect("each has a number"));
        let digit = |at: usize| usize::from(rest.as_bytes()[at] - b'0');
        let level = digit(0);
        let layer = match (kind, &rest[1..]) {
            ("dc_conv", _) => Self::Context { place: level - 1 },
            ("predict_flow", _) => Self::Flow { level },
            ("deconv", _) => Self::DoubledFlow { level },
            ("upfeat", _) => Self::DoubledFeatures { level },
            (_, "a") => Self::Pyramid { level, place: usize::from(level == 6) },
            (_, "aa") => Self::Pyramid { level, place: usize::from(level != 6) },
            (_, "b") => Self::Pyramid { level, place: 2 },
            _ => Self::Dense { level, place: digit(2) },
        };
        (layer, last)
    }
}

pub(super) fn sniklaus_pwcnet(key: &str) -> String {
    let ((layer, last), net) = (PwcLayer::of(key), |number: usize| format!("net{}", NUMERALS[number - 1]));
    let name = match layer {
        PwcLayer::Pyramid { level, place } => format!("netExtractor.{}.{}", net(level), 2 * place),
        PwcLayer::Dense { level, place } => format!("{}.{}.0", net(level), net(place + 1)),
        PwcLayer::Flow { level } => format!("{}.netSix.0", net(level)),
        PwcLayer::DoubledFlow { level } => format!("{}.netUpflow", net(level - 1)),
        PwcLayer::DoubledFeatures { level } => format!("{}.netUpfeat", net(level - 1)),
        PwcLayer::Context { place } => format!("netRefiner.netMain.{}", 2 * place),
    };
    format!("{name}.{last}")
}

pub(super) fn mmflow_pwcnet(key: &str) -> String {
    let ((layer, last), decoder) = (PwcLayer::of(key), |level| format!("decoder.decoders.level{level}"));
    let name = match layer {
        PwcLayer::Pyramid { level, place } => format!("encoder.layers.{}.layers.{place}.conv", level - 1),
        PwcLayer::Dense { level, place } => {
            format!("{}.dense_net.layers.{place}.layers.conv", decoder(level))
        }
        PwcLayer::Flow { level } => format!("{}.predict_layer", decoder(level)),
        PwcLayer::DoubledFlow { level } => format!("{}.upflow_layer", decoder(level)),
        PwcLayer::DoubledFeatures { level } => format!("{}.upfeat_layer", decoder(level)),
        PwcLayer::Context { place: 6 } => "decoder.post_processor.layers.6".into(),
        PwcLayer::Context { place } => format!("decoder.post_processor.layers.{place}.conv"),
    };
    format!("{name}.{last}")
}

pub(super) fn mmflow_raft(key: &str) -> String {
    let parts: Vec<&str> = key.split('.').collect();
    let name = match parts[..parts.len() - 1] {
        [encoder @ ("fnet" | "cnet"), ref rest @ ..] => {
            let encoder = if encoder == "fnet" { "encoder" } else { "context" };
            format!("{encoder}.{}", rest.join(".").replace("layer", "res_layer").replace("norm", "bn"))
        }
        [_, "encoder", "conv"] => "decoder.encoder.out_net.0.conv".into(),
        [_, "encoder", conv] => {
            let branch = if conv.starts_with("convc") { "corr" } else { "flow" };
            format!("decoder.encoder.{branch}_net.{}.conv", usize::from(conv.ends_with('2')))
        }
        [_, "gru", conv] => {
            format!("decoder.gru.conv_{}.{}.conv", &conv[4..5], usize::from(conv.ends_with('2')))
        }
        [_, head, layer] => {
            let head = if head == "mask" { "mask" } else { "flow" };
            let layer = if layer.ends_with('2') { "predict_layer" } else { "layers.0.conv" };
            format!("decoder.{head}_pred.{layer}")
        }
        _ => return key.to_owned(),
    };
    format!("{name}.{}", parts[parts.len() - 1])
}

pub(super) fn torchvision_raft(key: &str) -> String {
    let parts: Vec<&str> = key.split('.').collect();
    let encoder = |name: &str| if name == "fnet" { "feature_encoder" } else { "context_encoder" };
    // A convolution and its norm are items 0 and 1 of a sequence.
    let item = |name: &str| usize::from(name.starts_with("norm"));
    match parts[..] {
        [name @ ("fnet" | "cnet"), "conv2", last] => format!("{}.conv.{last}", encoder(name)),
        [name @ ("fnet" | "cnet"), stem, last] => {
            format!("{}.convnormrelu.{}.{last}", encoder(name), item(stem))
        }
        [name @ ("fnet" | "cnet"), layer, block, part, last] => {
            format!("{}.{layer}.{block}.convnormrelu{}.{}.{last}", encoder(name), &part[4..], item(part))
        }
        [name @ ("fnet" | "cnet"), ..] => key.replacen(name, encoder(name), 1),
        [_, "encoder", conv, last] => {
            format!(
                "update_block.motion_encoder.{}.0.{last}",
                conv.replace("convc", "convcorr").replace("convf", "convflow")
            )
        }
        [_, "gru", conv, last] => {
            let (gate, number) = conv.split_at(5);
            format!("update_block.recurrent_block.convgru{}.{gate}.{last}", if number == "2" { 2 } else { 1 })
        }
        [_, "mask", "0", last] => format!("mask_predictor.convrelu.0.{last}"),
        [_, "mask", _, last] => format!("mask_predictor.conv.{last}"),
        _ => key.to_owned(),
    }
}
